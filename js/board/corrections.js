// What a user can do with the chosen pictures and with a group, as buttons, menus and keys.

import { button, count } from "./controls.js";
import { openMenu } from "./menu.js";
import { NEW, OUT } from "./section.js";

export class Corrections {
  /** Each has its `key`, and a `run` that takes the place for a menu. */
  #ofPictures = [
    { label: "Move to…", symbol: "arrow-right", key: "M", run: (at) => this.#chooseGroup(at) },
    { label: "New group", symbol: "plus", key: "N", run: () => this.send(NEW) },
    { label: "Confirm", symbol: "check", key: "C", run: () => this.#onChosen("confirm") },
    { label: "Drop", symbol: "ban", key: "Delete", run: () => this.send(OUT) },
  ];

  constructor(board, act) {
    Object.assign(this, { board, act });
  }

  buttons() {
    return this.#ofPictures.map(({ label, run, ...looks }) => {
      return button(label, ({ currentTarget }) => run(currentTarget), looks);
    });
  }

  /** Returns whether the key is one of theirs. */
  onKey(key, at) {
    const pressed = key === "Backspace" ? "delete" : key.toLowerCase();
    const action = this.#ofPictures.find((each) => each.key.toLowerCase() === pressed);
    action?.run(at);
    return Boolean(action);
  }

  pictureMenu(at) {
    const view = {
      label: "View large",
      symbol: "search-plus",
      key: "Enter",
      run: () => this.board.view(),
    };
    const entries = [view, ...this.#ofPictures].map((e) => ({
      ...e,
      hint: e.key,
      run: () => e.run(at),
    }));
    openMenu(at, `${count(this.board.selection.chosen.size)} selected`, entries);
  }

  groupMenu(section, at) {
    const { name, label, group } = section;
    const rivals = this.#groupEntries(
      (to) => this.merge(name, to),
      (to) => this.merges(name, to),
    );
    const merge = () => openMenu(at, `Merge ${label} into`, rivals);
    const split = () => this.#naming({ verb: "split", group: name });
    const isGroup = name !== OUT;
    openMenu(at, label, [
      {
        label: "Select all",
        symbol: "check-square",
        hint: "Ctrl+A",
        run: () => this.board.choose(section),
      },
      isGroup && {
        label: "Rename",
        symbol: "pencil",
        hint: "F2",
        run: () => section.field.focus(),
      },
      rivals.length && { label: "Merge into…", symbol: "arrow-right", run: merge },
      group.splits && { label: "Split in two", symbol: "arrows-h", run: split },
      isGroup && { label: "Drop group", symbol: "ban", run: () => this.merge(name, OUT) },
    ]);
  }

  /** The chosen pictures go to a group, to a new one, or out. */
  send(to) {
    if (to === NEW) return this.#naming({ verb: "new", tiles: this.board.selection.tiles });
    return to === OUT ? this.#onChosen("drop") : this.#onChosen("move", { to });
  }

  /** A test of where the chosen pictures can go: anywhere but where they all are. */
  destinations() {
    const homes = new Set(this.board.selection.tiles.map((t) => this.board.sectionOf(t).name));
    return (to) => homes.size > 1 || !homes.has(to);
  }

  merges(name, to) {
    const [own, other] = [name, to].map((each) => this.board.sections.get(each)?.group);
    return name !== OUT && name !== to && (to === OUT || own.role === other?.role);
  }

  merge(name, to) {
    if (to !== OUT) return this.act({ verb: "merge", group: name, to });
    return this.act({ verb: "drop", tiles: this.board.sections.get(name).group.tiles });
  }

  /** The cursor goes on to the next picture, so that one key after another sorts a row of them. */
  async #onChosen(verb, more = {}) {
    const { selection } = this.board;
    const [tiles, next] = [selection.tiles, selection.following()];
    if (!tiles.length) return;
    if (this.board.isViewing && next !== undefined) selection.pick(next);
    else selection.set([], next);
    if (!(await this.act({ verb, tiles, ...more }))) selection.set(tiles, tiles[0]);
  }

  /** A new group is brought into view, with its name ready to be typed over. */
  async #naming(action) {
    const answer = await this.act(action);
    const section = this.board.sections.get(answer?.made);
    if (!section || this.board.isViewing) return;
    this.board.selection.set([], section.group.tiles[0]);
    this.board.reveal(section);
    section.field.focus({ preventScroll: true });
  }

  #chooseGroup(at) {
    const entries = this.#groupEntries((to) => this.send(to), this.destinations());
    openMenu(at, "Move to", [
      ...entries,
      { label: "New group", symbol: "plus", run: () => this.send(NEW) },
    ]);
  }

  #groupEntries(run, offered) {
    const { sections, tiles } = this.board;
    return [...sections.values()]
      .filter(({ name }) => name !== OUT && offered(name))
      .map(({ name, group }) => ({
        label: name,
        picture: tiles.picture(group.tiles[0]),
        hint: group.suggestions[0] ?? count(group.tiles.length),
        run: () => run(name),
      }));
  }
}
