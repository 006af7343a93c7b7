// One concept's card.

import { element } from "./dom.js";

function picture(src, description) {
  return element("img", { src, alt: description, title: description, draggable: false });
}

function nameField(card, rename) {
  const field = element("input", {
    className: "cd-name",
    value: card.name,
    title: `${card.name}: type to rename it. That costs no training.`,
    ariaLabel: "Name",
    spellcheck: false,
    onkeydown({ key, isComposing }) {
      if (key === "Escape") field.value = card.name;
      if (["Enter", "Escape"].includes(key) && !isComposing) field.blur();
    },
    async onchange() {
      if (!(await rename(card, field.value))) field.value = card.name;
    },
  });
  return field;
}

function likenessBadge({ score, verdict, advice }) {
  const figure = score === null ? "?" : `${Math.round(score * 100)}%`;
  const meaning = `Likeness ${figure}. At 100% its samples are as near to its pictures as those are to each other.`;
  return element(
    "span",
    { className: `cd-likeness cd-likeness-${verdict}`, title: `${meaning} ${advice}`.trim() },
    { copies: "copies", low: `low: ${figure}` }[verdict] ?? `${figure} alike`,
  );
}

/** `actions` are rename, copy and add. Without them the card is only for looking at. */
export function cardElement(card, actions, showRole) {
  const percent = card.share !== null && `${Math.round(card.share * 100)}%`;
  const note = card.leftOut ? "not in keep" : card.mergedAs && `merged as ${card.mergedAs}`;
  const button = (text, title, onclick) => element("button", { type: "button", title, onclick }, text);
  return element(
    "fieldset",
    { className: card.leftOut ? "cd-card cd-left-out" : "cd-card", disabled: !actions },
    element(
      "div",
      { className: "cd-thumbnail" },
      card.thumbnail ? picture(card.thumbnail, `A generated sample of ${card.name}`) : "no sample",
      showRole && element("span", { className: "cd-role" }, card.role),
      note && element("span", { className: "cd-merged", title: note }, note),
      card.likeness && likenessBadge(card.likeness),
      percent && element("span", { className: "cd-share", title: "Its share of the set" }, percent),
    ),
    nameField(card, actions?.rename),
    element("div", { className: "cd-pictures" }, ...card.pictures.map((p) => picture(p.url, p.name))),
    element(
      "div",
      { className: "cd-actions" },
      button("Copy", "Copy what stands for it in any prompt", () => actions.copy(card)),
      button("Add", "Add it to the composer's prompt", (event) => actions.add(card, event)),
    ),
  );
}
