// Dragging by pointer events. The browser's own dragging would reach the host, which opens what
// is dropped on it as a workflow.

import { element } from "../dom.js";
import { box } from "./controls.js";

const SLACK = 5; // px that a click may move
const EDGE = 48; // px from the scroller's end, within which a drag scrolls
const SPEED = 0.9; // px a millisecond, at the very end

/** Follows a press. It is a `click` unless it moves; then `begin` gives `move` and `end`. */
export function followPress(press, scroller, { click = () => {}, begin }) {
  const following = new AbortController();
  const on = (type, listener) => {
    window.addEventListener(type, listener, { capture: true, signal: following.signal });
  };
  let [drag, last, before] = [null, press, performance.now()];

  function everyFrame(now) {
    if (following.signal.aborted) return;
    const { left, right, top, bottom } = scroller.getBoundingClientRect();
    const depth = (distance) => Math.min(1, Math.max(0, 1 - distance / EDGE));
    const pull = depth(bottom - last.y) - depth(last.y - top);
    const begunThere = Math.abs(last.y - press.y) < EDGE / 2;
    if (left < last.x && last.x < right && !begunThere) {
      scroller.scrollTop += pull * SPEED * Math.max(0, now - before);
    }
    before = now;
    drag.move(last);
    requestAnimationFrame(everyFrame);
  }

  function finish(event) {
    following.abort();
    if (event && drag) drag.move(event);
    if (drag) drag.end(Boolean(event));
    else if (event) click(event);
  }

  on("pointermove", (event) => {
    last = event;
    if (drag || Math.hypot(event.x - press.x, event.y - press.y) < SLACK) return;
    drag = begin();
    everyFrame((before = performance.now()));
  });
  on("pointerup", finish);
  on("pointercancel", () => finish());
  on("keydown", (event) => {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    finish();
  });
}

/** Something is carried to an element of `root` with a `destination` that it `accepts`. */
export function carrying(root, { pictures, label, accepts, drop }) {
  const ghost = box("ghost", box("fan", ...pictures), element("span", {}, label));
  ghost.classList.add("cdb");
  document.body.append(ghost);
  root.classList.add("cdb-carrying");
  let target = null;
  return {
    move({ x, y }) {
      ghost.style.translate = `${x}px ${y}px`;
      const below = document.elementFromPoint(x, y)?.closest(".cdb-destination");
      const now = root.contains(below) && accepts(below.destination) ? below : null;
      if (now === target) return;
      target?.classList.remove("cdb-target");
      now?.classList.add("cdb-target");
      target = now;
    },
    end(released) {
      ghost.remove();
      root.classList.remove("cdb-carrying");
      target?.classList.remove("cdb-target");
      if (released && target) drop(target.destination);
    },
  };
}

/** A frame that chooses the tiles that it touches. */
export function framing(press, scroller, selection) {
  const frame = document.body.appendChild(box("frame"));
  const before = selection.tiles;
  const kept = press.ctrlKey || press.metaKey || press.shiftKey ? before : [];
  const view = scroller.getBoundingClientRect();
  const scrolled = () => (scroller.scrollTop * view.height) / scroller.offsetHeight; // on screen
  const start = scrolled();
  const places = selection.order.map((t) => [t, selection.elements[t].getBoundingClientRect()]);
  return {
    move({ x, y }) {
      const shift = scrolled() - start;
      const [left, right] = [Math.min(x, press.x), Math.max(x, press.x)];
      const [top, bottom] = [Math.min(y + shift, press.y), Math.max(y + shift, press.y)];
      const touches = (b) => b.left < right && b.right > left && b.top < bottom && b.bottom > top;
      const touched = places.filter(([, place]) => touches(place)).map(([tile]) => tile);
      selection.set([...kept, ...touched], touched[0]);
      const [from, to] = [Math.max(top - shift, view.top), Math.min(bottom - shift, view.bottom)];
      frame.style.cssText = `left: ${left}px; width: ${right - left}px; top: ${from}px; height: ${to - from}px`;
    },
    end(released) {
      frame.remove();
      if (!released) selection.set(before);
    },
  };
}
