// The small pieces that the board is made of.

import { element } from "../dom.js";

export const box = (name, ...children) => element("div", { className: `cdb-${name}` }, ...children);

export const icon = (name) => element("i", { className: `pi pi-${name}`, ariaHidden: "true" });

export const count = (number) => number.toLocaleString("en");

/** With `bare`, only its icon shows. */
export function button(label, onclick, { symbol, key, bare = false, ...more } = {}) {
  const title = key ? `${label} (${key})` : label;
  const properties = { type: "button", className: "cdb-button", ariaLabel: label, title, onclick };
  const text = !bare && element("span", {}, label);
  return element("button", { ...properties, ...more }, symbol && icon(symbol), text);
}

/** Makes them its children, and leaves in place those that are, with their focus. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** The host would take Delete for the node, and letters for its panels. It keeps Run and Save. */
export function keepKeys(root, onKey) {
  root.addEventListener("keydown", (event) => {
    const used = !event.isComposing && onKey(event);
    if (used) event.preventDefault();
    if (used || !(event.ctrlKey || event.metaKey)) event.stopPropagation();
  });
}

/** Tab goes round inside what covers the page. Returns whether it had to be turned. */
export function keepTabInside(root, { key, shiftKey, target }) {
  if (key !== "Tab") return false;
  const all = root.querySelectorAll("button:enabled, input:enabled, [tabindex]");
  const stops = [...all].filter((each) => each.tabIndex >= 0 && each.offsetParent);
  if (shiftKey) stops.reverse();
  const leaves = target === stops.at(-1) || target === root;
  if (leaves) stops[0].focus();
  return leaves;
}
