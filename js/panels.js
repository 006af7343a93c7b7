// The panels that show what the server holds: cards, and where a node saved.

import { hook } from "./host.js";

const panels = new Set();

/** `refresh({ force })` asks the server again, if the question has changed or if forced. */
export function keepFresh(node, panel) {
  hook(node, "onAdded", () => {
    panels.add(panel);
    setTimeout(() => panels.has(panel) && panel.refresh()); // it then has its values and its wires
  });
  hook(node, "onRemoved", () => panels.delete(panel));
}

export function refreshPanels({ force = false } = {}) {
  for (const panel of panels) panel.refresh({ force });
}
