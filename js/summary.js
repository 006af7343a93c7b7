// A node's result in a few lines. See sheets/summaries.py.

import { element } from "./dom.js";
import { addPanel } from "./host.js";
import { followKey } from "./panels.js";

// The least width of the node and height of the panel. A longer summary scrolls.
const ROOM = {
  ConceptEvaluate: [460, 300],
  ConceptName: [400, 170],
  ConceptClassifier: [380, 170],
  ConceptSortByGroups: [380, 170],
  ConceptPickLabel: [260, 50],
  KMMLoadGAN: [280, 90],
  KMMLatentMatch: [380, 180],
  KMMWeightSweep: [380, 210],
};
const MARGINS = 20; // that the canvas takes off a widget's height
const NOT_RUN = { heading: "Run the workflow to see a summary here.", lines: [] };

document.head.append(
  element("link", { rel: "stylesheet", href: new URL("summary.css", import.meta.url) }),
);

export function addSummary(node) {
  if (!ROOM[node.comfyClass]) return;
  const [width, height] = ROOM[node.comfyClass];
  const panel = element("div", { className: "cd-summary", role: "status", tabIndex: 0 });
  panel.dataset.captureWheel = "true";
  panel.style.minHeight = `${height - MARGINS}px`;
  addPanel(node, "summary", panel, { getMinHeight: () => height });
  for (const { type, options } of node.widgets) {
    if (type === "customtext") options.getMaxHeight ??= () => 70; // spare room is for the summary
  }
  node.setSize([Math.max(node.size[0], width), node.computeSize()[1]]);
  draw(panel, NOT_RUN);
  followKey(node, "summary", ({ summary }) => draw(panel, summary ?? NOT_RUN));
}

function draw(panel, summary) {
  const { heading, problem, lines } = summary;
  const drawn = JSON.stringify(summary);
  if (panel.drawn === drawn) return; // which keeps a selection, and the place scrolled to
  panel.drawn = drawn;
  const row = ([name, value, note]) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, name),
      element("td", { className: "cd-value" }, value),
      element("td", { className: "cd-note" }, note),
    );
  panel.replaceChildren(
    element("p", { className: summary === NOT_RUN ? "cd-status" : "cd-heading" }, heading),
    problem ? element("p", { className: "cd-problem" }, problem) : "",
    element("table", {}, element("tbody", {}, ...lines.map(row))),
  );
}
