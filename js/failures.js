// Why a node failed, written on the node. The host hides that behind View details.

import { element } from "./dom.js";
import { addPanel, nodeOfJob, tabInView } from "./host.js";
import { isOurs } from "./wiring.js";

const LINE_HEIGHT = 16;
const LETTER_WIDTH = 6.5;
const PADDING = 34;
const MOST_LINES = 8;

const failuresOfTabs = new WeakMap();
let removers = [];

/** The failures of a tab's latest job. Each has its node's `id` and `kind`, and a `message`. */
export function noteFailures(tab, failures, { add = false } = {}) {
  failuresOfTabs.set(tab, [...((add && failuresOfTabs.get(tab)) || []), ...failures]);
  showFailures();
}

export function showFailures() {
  removers.forEach((remove) => remove());
  removers = [];
  for (const { id, kind, message, type } of failuresOfTabs.get(tabInView()) ?? []) {
    const node = nodeOfJob(id);
    // A composed prompt can fail in the host's own sampler.
    const ours = node?.comfyClass === kind && (isOurs(node) || type?.endsWith(".errors.UserError"));
    if (ours) removers.push(addMessage(node, message.trim()));
  }
}

export function heightOfMessage(message, width) {
  const lines = message.split("\n").map((line) => (line.length * LETTER_WIDTH) / (width - PADDING));
  const count = lines.reduce((sum, each) => sum + Math.ceil(each || 1), 0);
  return Math.min(count, MOST_LINES) * LINE_HEIGHT + PADDING;
}

/** The node grows to hold it. Returns the function that undoes both. */
function addMessage(node, message) {
  const [width, height] = node.size;
  const needed = heightOfMessage(message, width);
  const panel = element("div", { className: "cd-failure", role: "alert" }, message);
  const room = { getMinHeight: () => needed, getMaxHeight: () => needed };
  const added = addPanel(node, "failure", panel, room);
  node.setSize([width, Math.max(height, node.computeSize()[1])]);
  node.setDirtyCanvas(true, true);
  const grown = node.size[1];
  return () => {
    node.removeWidget(added);
    panel.replaceChildren(); // older versions of Nodes 2.0 go on showing the element
    if (node.size[1] === grown) node.setSize([node.size[0], height]);
  };
}
