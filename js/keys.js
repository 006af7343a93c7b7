// A workflow holds a key for each node that shows a result. See nodes/showing.py.

import { app } from "../../scripts/app.js";
import { nodeOfJob, tabInView } from "./host.js";

const FIELD = "conceptDiscovery"; // of the workflow's `extra`: keys by the node's id in a job

export function keyOf(node) {
  const keys = Object.entries(app.graph.extra?.[FIELD] ?? {});
  return keys.find(([id]) => nodeOfJob(id) === node)?.[1];
}

/** A run is no edit, so the keys go into every step of the tab's undo history too. */
export function rememberKeys(tab, keys) {
  const history = tab.changeTracker;
  const known = history?.activeState.extra?.[FIELD] ?? {};
  if (!history || Object.entries(keys).every(([id, key]) => known[id] === key)) return;
  const all = { ...known, ...keys };
  const extraOf = ({ extra }) => ({ ...extra, [FIELD]: all });
  const withKeys = (state) => ({ ...state, extra: extraOf(state) });
  history.activeState = withKeys(history.activeState);
  history.undoQueue = history.undoQueue.map(withKeys);
  history.redoQueue = history.redoQueue.map(withKeys);
  if (tab === tabInView()) app.graph.extra = extraOf(app.graph);
  history.updateModified();
}
