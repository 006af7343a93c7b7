// When a node of ours has nothing to pass on, the nodes after it are skipped. The host tells the
// page nothing of that, so they would go on showing the pictures of an earlier run.

import { api } from "../../scripts/api.js";
import { nodeOfJob, tabInView } from "./host.js";

const SKIPPERS = ["ConceptPickLabel", "DiscoverConcepts"];
const IMAGE_WIDGETS = ["$$canvas-image-preview", "$$comfy_animation_preview"];

let silent = new Set(); // the running job's nodes that have had their turn and shown nothing

export const silentNodes = () => [...silent];

export function noteSilentNodes() {
  api.addEventListener("execution_start", () => (silent = new Set()));
  api.addEventListener("executing", ({ detail }) => detail && silent.add(String(detail)));
  api.addEventListener("executed", ({ detail: { node, output } }) => {
    if (output) silent.delete(String(node));
    else silent.add(String(node));
  });
}

export function clearSkipped(nodes, { id: job, tab, graph }) {
  for (const id of nodes) if (isOutput(graph[id]) && followsSkipper(graph, id)) clear(tab, id, job);
}

const isOutput = (entry) => LiteGraph.registered_node_types[entry?.class_type]?.nodeData?.output_node;

function followsSkipper(graph, id) {
  const reached = new Set([id]);
  for (const each of reached) {
    const wires = Object.values(graph[each]?.inputs ?? {}).filter(Array.isArray);
    for (const [source] of wires) reached.add(source);
  }
  return [...reached].some((each) => SKIPPERS.includes(graph[each]?.class_type));
}

function clear(tab, id, job) {
  const output = { images: [], text: [""] };
  if (tab !== tabInView()) return void delete tab.changeTracker?.nodeOutputs?.[id];
  api.dispatchCustomEvent("executed", { node: id, display_node: id, prompt_id: job, output });
  const node = nodeOfJob(id);
  if (!node) return;
  node.imgs = undefined;
  for (const widget of node.widgets?.filter(({ name }) => IMAGE_WIDGETS.includes(name)) ?? []) {
    node.removeWidget(widget);
  }
  node.setDirtyCanvas(true, true);
}
