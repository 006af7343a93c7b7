// The panels that show what the server holds: cards, and where a node saved.

import { allNodes, hook } from "./host.js";

const panels = new WeakMap();

/** `refresh({ force })` asks the server again, if the question has changed or if forced. */
export function keepFresh(node, panel) {
  panels.set(node, panel);
  // By then it has its values and its wires.
  hook(node, "onAdded", () => setTimeout(() => allNodes().includes(node) && panel.refresh()));
}

export function refreshPanels({ force = false } = {}) {
  for (const node of allNodes()) panels.get(node)?.refresh({ force });
}
