// One group on the board, and its line in the list at the side.

import { element } from "../dom.js";
import { arrange, box, button, count, icon } from "./controls.js";

const SUGGESTIONS = 3;

export const OUT = Symbol("left out");
export const NEW = Symbol("a new group");

/** What can be dropped on: a group's name, OUT or NEW. */
export function asDestination(made, destination) {
  made.classList.add("cdb-destination");
  return Object.assign(made, { destination });
}

export class Section {
  #count = element("span", { className: "cdb-count" });
  #details = box("details");
  #tiles = element("div", { className: "cdb-tiles", role: "group" });
  #drawn = "";
  #room = 0;

  /** `actions` are rename, menu and reveal. What is left out has the name OUT. */
  constructor(name, actions) {
    Object.assign(this, { name, actions });
    this.label = name === OUT ? "Left out" : name;
    this.#tiles.ariaLabel = this.label;
    const more = ({ currentTarget }) => actions.menu(this, currentTarget);
    this.header = element(
      "header",
      {},
      name !== OUT &&
        element("span", { className: "cdb-grip", title: "Drag onto a group to merge" }),
      name === OUT ? element("b", {}, this.label) : (this.field = this.#nameField()),
      this.#count,
      this.#details,
      button(`More for ${this.label}`, more, { symbol: "ellipsis-h", bare: true }),
    );
    const className = name === OUT ? "cdb-section cdb-out" : "cdb-section";
    this.element = asDestination(element("section", { className }, this.header, this.#tiles), name);
    this.link = asDestination(
      button(this.label, () => actions.reveal(this), { tabIndex: -1 }),
      name,
    );
  }

  /** `inView` are those of the group's tiles that the filter lets through. */
  draw(group, inView, tiles) {
    this.group = group;
    arrange(
      this.#tiles,
      inView.map((tile) => tiles.elements[tile]),
    );
    // Its width follows only large changes, so that groups stay put under a series of drags.
    if (inView.length >= 2 * this.#room || 2 * inView.length <= this.#room)
      this.#room = inView.length;
    this.element.style.setProperty("--count", this.#room);
    const drawn = JSON.stringify({ ...group, tiles: [group.tiles[0], group.tiles.length] });
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    const size = count(group.tiles.length);
    this.#count.textContent = size;
    const face = this.name === OUT ? icon("ban") : tiles.picture(group.tiles[0]);
    const words = element("span", {}, this.label, element("em", {}, group.suggestions?.[0]));
    this.link.replaceChildren(face, words, element("small", {}, size));
    const offers = (group.suggestions ?? []).slice(0, SUGGESTIONS).map((word) => {
      const take = () => this.actions.rename(this.name, word);
      const label = `Name it ${word}`;
      return button(word, take, { className: "cdb-suggestion", title: label, ariaLabel: label });
    });
    this.#details.replaceChildren(...(group.remark ? [element("span", {}, group.remark)] : offers));
  }

  #nameField() {
    const field = element("input", {
      className: "cdb-name",
      value: this.name,
      title: "Type to rename it. That costs no training.",
      ariaLabel: `Name of ${this.name}`,
      spellcheck: false,
      onfocus: () => field.select(),
      oninput: () => field.style.setProperty("--letters", field.value.length),
      onchange: async () => {
        if (field.value.trim() !== this.name) await this.actions.rename(this.name, field.value);
        reset();
      },
    });
    const reset = () => {
      field.value = this.name;
      field.oninput();
    };
    field.addEventListener("keydown", ({ key }) => key === "Escape" && reset());
    reset();
    return field;
  }
}
