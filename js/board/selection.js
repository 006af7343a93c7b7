// Which tiles are chosen, and which one the keyboard is on.

export class Selection {
  chosen = new Set();
  cursor;
  #anchor; // where a range begins
  #order = []; // the tiles in view, as they are read

  constructor(elements, onChange) {
    Object.assign(this, { elements, onChange });
  }

  get order() {
    return this.#order;
  }

  get tiles() {
    return this.#order.filter((tile) => this.chosen.has(tile));
  }

  /** What is out of view cannot stay chosen. */
  setOrder(order) {
    this.#order = order;
    this.set(this.tiles, order.includes(this.cursor) ? this.cursor : null);
  }

  set(tiles, cursor = this.cursor) {
    const now = new Set(tiles);
    for (const tile of this.chosen) if (!now.has(tile)) this.elements[tile].ariaSelected = "false";
    for (const tile of now) if (!this.chosen.has(tile)) this.elements[tile].ariaSelected = "true";
    this.elements[this.cursor]?.classList.remove("cdb-cursor");
    this.elements[cursor]?.classList.add("cdb-cursor");
    [this.chosen, this.cursor] = [now, cursor];
    this.onChange();
  }

  /** As in a file manager: Shift takes a range, and Ctrl adds or removes one. */
  pick(tile, { shiftKey, ctrlKey, metaKey } = {}) {
    const kept = ctrlKey || metaKey ? [...this.chosen] : [];
    if (shiftKey && this.#order.includes(this.#anchor)) {
      const ends = [this.#anchor, tile].map((each) => this.#order.indexOf(each));
      const range = this.#order.slice(Math.min(...ends), Math.max(...ends) + 1);
      return this.set([...kept, ...range], tile);
    }
    this.#anchor = tile;
    return this.set(kept.includes(tile) ? kept.filter((t) => t !== tile) : [...kept, tile], tile);
  }

  /** The tile that a key leads to from the cursor, if the key is one for moving about. */
  toward(key) {
    const order = this.#order;
    const place = order.indexOf(this.cursor);
    const steps = {
      Home: () => order[0],
      End: () => order.at(-1),
      ArrowLeft: () => order[place - 1],
      ArrowRight: () => order[place + 1],
      ArrowUp: () => this.#inNextRow(-1),
      ArrowDown: () => this.#inNextRow(1),
    };
    if (!Object.hasOwn(steps, key)) return undefined;
    return place < 0 && key !== "End" ? order[0] : (steps[key]() ?? this.cursor);
  }

  /** Where to go on from, once the chosen ones have been dealt with. */
  following() {
    const place = this.#order.indexOf(this.tiles[0]);
    const rest = [...this.#order.slice(place), ...this.#order.slice(0, place).reverse()];
    return rest.find((tile) => !this.chosen.has(tile));
  }

  #inNextRow(direction) {
    const from = this.elements[this.cursor].getBoundingClientRect();
    let [best, least] = [undefined, Infinity];
    for (const tile of this.#order) {
      const { left, top } = this.elements[tile].getBoundingClientRect();
      const ahead = (top - from.top) * direction;
      const distance = ahead + Math.abs(left - from.left);
      if (ahead > from.height / 2 && distance < least) [best, least] = [tile, distance];
    }
    return best;
  }
}
