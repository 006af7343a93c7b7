// When a node of ours has nothing to pass on, the nodes after it are skipped. The host tells the
// page nothing of that, so they would go on showing the pictures of an earlier run.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { nodeOfJob } from "./host.js";

const SKIPPERS = ["ConceptPickLabel", "DiscoverConcepts"];
const IMAGE_WIDGETS = ["$$canvas-image-preview", "$$comfy_animation_preview"];

app.registerExtension({ name: "ConceptDiscovery.Skipped", init: clearSkippedNodes });

function clearSkippedNodes() {
  const silent = new Set(); // the job's nodes that have had their turn and shown nothing
  api.addEventListener("execution_start", () => silent.clear());
  api.addEventListener("executing", ({ detail }) => detail && silent.add(String(detail)));
  api.addEventListener("executed", ({ detail: { node, output } }) => {
    if (output) silent.delete(String(node));
    else silent.add(String(node));
  });
  api.addEventListener("execution_success", ({ detail }) => {
    for (const id of [...silent]) {
      const node = nodeOfJob(id);
      const shows = node?.constructor.nodeData?.output_node;
      if (shows && followsSkipper(id)) clear(node, id, detail.prompt_id);
    }
  });
}

/** Wires into a subgraph count as those of the node that holds it. */
function followsSkipper(id) {
  const holders = id.split(":").map((_, depth, parts) => parts.slice(0, depth + 1).join(":"));
  const reached = new Set(holders.map(nodeOfJob).flatMap(suppliers));
  for (const node of reached) {
    if (SKIPPERS.includes(node.comfyClass)) return true;
    for (const each of [...suppliers(node), ...(node.subgraph?.nodes ?? [])]) reached.add(each);
  }
  return false;
}

const suppliers = (node) => node.inputs.map((_, slot) => node.getInputNode(slot)).filter(Boolean);

function clear(node, id, job) {
  const output = { images: [], text: [""] };
  api.dispatchCustomEvent("executed", { node: id, display_node: id, prompt_id: job, output });
  node.imgs = undefined;
  for (const widget of node.widgets?.filter(({ name }) => IMAGE_WIDGETS.includes(name)) ?? []) {
    node.removeWidget(widget);
  }
  node.setDirtyCanvas(true, true);
}
