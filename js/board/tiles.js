// An element for each tile. They are made once, and then only moved and marked.

import { element } from "../dom.js";

let boards = 0;

export class Tiles {
  #id = `cdb${++boards}`;

  /** `pageAt(number)` is the address of a page, which has `across` cells each way. */
  constructor(described, across, pageAt) {
    Object.assign(this, { described, across, pageAt });
    this.elements = described.map(({ name, original }, tile) => {
      const made = this.picture(tile, "cdb-tile");
      const title = original === null ? name : `${name}\nA near-duplicate of ${original}`;
      made.classList.toggle("cdb-copy", original !== null);
      const properties = { id: `${this.#id}-${tile}`, role: "option", ariaSelected: "false" };
      return Object.assign(made, properties, { ariaLabel: name, title, tile });
    });
  }

  /** A square that holds all of the picture, in its own shape. */
  picture(tile, className = "cdb-thumbnail") {
    const { cell, aspect } = this.described[tile];
    const { across } = this;
    const [column, row] = [cell % across, Math.floor(cell / across) % across];
    const made = element("div", { className });
    made.style.cssText = `--page: url("${this.pageAt(Math.floor(cell / across ** 2))}");
      --across: ${across}; --column: ${column}; --row: ${row}; --aspect: ${aspect}`;
    return made;
  }

  /** `marked` has lists of tiles by the marks' names. */
  mark(marked) {
    for (const [name, tiles] of Object.entries(marked)) {
      const own = new Set(tiles);
      this.elements.forEach((each, tile) => each.classList.toggle(`cdb-${name}`, own.has(tile)));
    }
  }

  /** What is to be said of one, in words. */
  remarks(tile) {
    const has = (name) => this.elements[tile].classList.contains(`cdb-${name}`);
    const { original } = this.described[tile];
    return [
      has("doubtful") && "Doubtful: it may belong in another group",
      has("corrected") && "Placed by you",
      has("added") && "New since your last correction",
      original !== null && `A near-duplicate of ${original}`,
    ].filter(Boolean);
  }
}

export const tileAt = (target) => target.closest?.(".cdb-tile")?.tile;
