// When a node of ours has nothing to pass on, the nodes after it are skipped. The host tells the
// page nothing of that, so they would go on showing the pictures of an earlier run.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { nodeOfJob, tabInView } from "./host.js";

const SKIPPERS = ["ConceptPickLabel", "DiscoverConcepts"];
const IMAGE_WIDGETS = ["$$canvas-image-preview", "$$comfy_animation_preview"];

app.registerExtension({ name: "ConceptDiscovery.Skipped", init: clearSkippedNodes });

function clearSkippedNodes() {
  const jobs = new Map(); // the tab and the graph of each unfinished job, by its id
  let queueing = Promise.resolve(); // a short job can end before the page has learned its id
  const send = api.queuePrompt;
  api.queuePrompt = function (number, job, ...rest) {
    const queued = { tab: tabInView(), graph: job.output };
    const answer = send.call(this, number, job, ...rest);
    queueing = Promise.allSettled([queueing, answer.then((sent) => jobs.set(sent.prompt_id, queued))]);
    return answer;
  };

  let silent = new Set(); // the running job's nodes that have had their turn and shown nothing
  api.addEventListener("execution_start", () => (silent = new Set()));
  api.addEventListener("executing", ({ detail }) => detail && silent.add(String(detail)));
  api.addEventListener("executed", ({ detail: { node, output } }) => {
    if (output) silent.delete(String(node));
    else silent.add(String(node));
  });
  api.addEventListener("execution_success", async ({ detail: { prompt_id: job } }) => {
    const nodes = [...silent];
    await queueing;
    const { tab, graph = {} } = jobs.get(job) ?? {};
    jobs.delete(job);
    for (const id of nodes) if (isOutput(graph[id]) && followsSkipper(graph, id)) clear(tab, id, job);
  });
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
