// What the pointer and the keyboard do on a board.

import { count } from "./controls.js";
import { carrying, followPress, framing } from "./dragging.js";
import { tileAt } from "./tiles.js";

const FANNED = 3; // pictures under the pointer

export function followPointer(board) {
  const { scroller, corrections } = board;
  const sectionAt = (target) => board.sections.get(target.closest(".cdb-section")?.destination);
  const carry = (tiles, rest) => {
    const pictures = tiles.slice(0, FANNED).map((tile) => board.tiles.picture(tile));
    return carrying(board.root, { pictures, ...rest });
  };

  function pressTile(press, tile) {
    const { selection } = board;
    const drop = (to) => corrections.send(to);
    const begin = () => {
      if (!selection.chosen.has(tile)) selection.pick(tile, press);
      const accepts = corrections.destinations();
      return carry(selection.tiles, { label: count(selection.chosen.size), accepts, drop });
    };
    followPress(press, scroller, { begin, click: () => selection.pick(tile, press) });
  }

  function pressHeader(press, { name, label, group }) {
    const accepts = (to) => corrections.merges(name, to);
    const drop = (to) => corrections.merge(name, to);
    followPress(press, scroller, { begin: () => carry(group.tiles, { label, accepts, drop }) });
  }

  // Older versions of Nodes 2.0 would drag the node along.
  for (const type of ["pointerdown", "pointerup"]) {
    board.root.addEventListener(type, (event) => event.button || event.stopPropagation());
  }
  scroller.addEventListener("pointerdown", (press) => {
    const { target } = press;
    const onScrollbar = target === scroller && press.offsetX >= scroller.clientWidth;
    if (press.button || onScrollbar || target.closest("button, input")) return;
    scroller.focus({ preventScroll: true });
    if (tileAt(target) !== undefined) return pressTile(press, tileAt(target));
    if (target.closest("header")) return pressHeader(press, sectionAt(target));
    const begin = () => framing(press, scroller, board.selection);
    followPress(press, scroller, { begin, click: () => board.selection.set([]) });
  });
  scroller.addEventListener("dblclick", (event) => {
    event.stopPropagation();
    if (tileAt(event.target) !== undefined) board.view();
  });
  scroller.addEventListener("contextmenu", (event) => {
    event.stopPropagation();
    if (event.target.matches("input")) return;
    event.preventDefault();
    const byKey = event.target === scroller && event.button !== 2;
    const tile = byKey ? board.selection.cursor : tileAt(event.target);
    if (board.tiles.elements[tile]) {
      if (!board.selection.chosen.has(tile)) board.selection.pick(tile);
      corrections.pictureMenu(byKey ? board.tiles.elements[tile] : event);
    } else if (sectionAt(event.target)) corrections.groupMenu(sectionAt(event.target), event);
  });
}

/** For the board and its viewer. Returns whether the key was used. */
export function onKey(board, event) {
  const { key, shiftKey } = event;
  const { selection, corrections } = board;
  const control = event.ctrlKey || event.metaKey;
  const next = selection.toward(key);
  if (next !== undefined) {
    if (board.isViewing) selection.pick(next);
    else if (control && !shiftKey) selection.set(selection.chosen, next);
    else selection.pick(next, event);
    board.tiles.elements[next].scrollIntoView({ block: "nearest" });
    return true;
  }
  const section = board.sectionOf(selection.cursor);
  if (control && key.toLowerCase() === "a" && !board.isViewing) {
    const whole = section?.inView.every((tile) => selection.chosen.has(tile)) ?? true;
    selection.set(whole ? selection.order : section.inView); // its group, and then everything
    return true;
  }
  if (!section || event.altKey || (control && key !== " ")) return false;
  const at = board.isViewing ? event.target.querySelector(".cdb-actions") : null;
  const beside = at ?? (board.isViewing ? event.target : board.tiles.elements[selection.cursor]);
  if (key === " ") selection.pick(selection.cursor, { ctrlKey: true });
  else if (key === "Enter") board.view();
  else if (key === "F2") section.field?.focus();
  else if (key.toLowerCase() === "g") corrections.groupMenu(section, beside);
  else return selection.chosen.size > 0 && corrections.onKey(key, beside);
  return true;
}
