// The panels that show what the server holds: cards, summaries, and where a node saved.

import { allNodes, ask, hook } from "./host.js";
import { keyOf } from "./keys.js";

const panels = new WeakMap();

/** `refresh({ force })` asks the server again, if the question has changed or if forced. */
export function keepFresh(node, panel) {
  panels.set(node, [...(panels.get(node) ?? []), panel]);
  // By then it has its values and its wires.
  hook(node, "onAdded", () => setTimeout(() => allNodes().includes(node) && panel.refresh()));
}

/** Keep drawing what a route answers for the key of the node's last run. That is {} without one. */
export function followKey(node, route, draw) {
  let asked = null;

  async function refresh({ force = false } = {}) {
    const key = keyOf(node);
    if (!force && asked && key === asked.key) return;
    const mine = (asked = { key });
    const answer = key ? await ask(route, { key }).catch(() => ({})) : {};
    if (asked === mine) draw(answer);
  }
  keepFresh(node, { refresh });
}

export function refreshPanels({ force = false } = {}) {
  for (const panel of allNodes().flatMap((node) => panels.get(node) ?? [])) panel.refresh({ force });
}
