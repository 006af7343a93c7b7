// A menu for mouse and keyboard. The host's own reads its entries as HTML.

import { element } from "../dom.js";
import { icon, keepKeys } from "./controls.js";

const MARGIN = 8;

/**
 * Beside an element or at a point. Each entry has a `label` and `run`, and may have a `symbol` or
 * a `picture`, and a `hint`. Typing goes to the entry that begins so.
 */
export function openMenu(at, title, entries) {
  const opener = document.activeElement;
  const items = entries.filter(Boolean).map(({ label, run, symbol, picture, hint }) => {
    const onclick = () => (close(), run());
    const item = element("button", { type: "button", role: "menuitem", ariaLabel: label, onclick });
    item.append(picture ?? icon(symbol), element("span", {}, label), element("small", {}, hint));
    item.onpointermove = () => item.focus({ preventScroll: true });
    return item;
  });
  const properties = { className: "cdb cdb-menu", role: "menu", ariaLabel: title };
  const menu = element("div", properties, element("header", {}, title), ...items);
  const outside = ({ target }) => menu.contains(target) || close();
  function close() {
    window.removeEventListener("pointerdown", outside, true);
    menu.remove();
    opener.focus({ preventScroll: true });
  }
  window.addEventListener("pointerdown", outside, true);

  let typed = "";
  keepKeys(menu, ({ key, target, ctrlKey, metaKey }) => {
    const place = items.indexOf(target);
    const steps = { ArrowDown: (place + 1) % items.length, ArrowUp: place - 1, Home: 0, End: -1 };
    if (ctrlKey || metaKey || ["Escape", "Tab"].includes(key)) close();
    else if (Object.hasOwn(steps, key)) items.at(steps[key]).focus();
    else if (key.length === 1 && (typed || key !== " ")) {
      const begins = (text) => items.find((i) => i.ariaLabel.toLowerCase().startsWith(text));
      typed = (begins(typed + key.toLowerCase()) ? typed + key : key).toLowerCase();
      begins(typed)?.focus();
    } else return false;
    return true;
  });

  document.body.append(menu);
  const { left, top, bottom } = at.getBoundingClientRect?.() ?? {
    left: at.x,
    top: at.y,
    bottom: at.y,
  };
  const { offsetWidth: width, offsetHeight: height } = menu;
  const fitsBelow = bottom + height + MARGIN < window.innerHeight;
  menu.style.left = `${Math.max(MARGIN, Math.min(left, window.innerWidth - width - MARGIN))}px`;
  menu.style.top = `${fitsBelow ? bottom + 4 : Math.max(MARGIN, top - height - 4)}px`;
  items[0].focus();
}
