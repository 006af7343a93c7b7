// Where a node saved, and the lists of the nodes that load it.

import { element, statusLine } from "./dom.js";
import { addPanel, allNodes, widget } from "./host.js";
import { followKey } from "./panels.js";
import { LOAD, SAVE } from "./wiring.js";

const HEIGHT = 52;
const LOADERS = { [SAVE]: LOAD, KMMSaveLatents: "KMMLoadLatents" };
const LORA_LOADERS = ["LoraLoader", "LoraLoaderModelOnly"];

// The host lists a folder's files once, when the page loads. These came later, by kind of node.
const savedSinceLoad = {};

export function addPlace(node) {
  const status = statusLine();
  const panel = element("div", { className: "cd-place" }, status.line);
  addPanel(node, "place", panel, { getMinHeight: () => HEIGHT });
  node.setSize(node.computeSize().map((least, side) => Math.max(least, node.size[side])));
  followKey(node, "place", ({ place, exists }) => {
    if (!place) status.say("Nothing is saved yet.");
    else status.say(exists ? `Saved in ${place}` : `${place} is gone. Run again.`, !exists);
  });
}

export function offerSaved(node) {
  const later = savedSinceLoad[node.comfyClass];
  if (!later) return;
  const { options } = widget(node, LORA_LOADERS.includes(node.comfyClass) ? "lora_name" : "name");
  options.values = [...new Set([...later, ...options.values])];
}

export function noteSaved({ kind, entry, loras = [] }) {
  if (!LOADERS[kind]) return;
  const note = (loader, names) => (savedSinceLoad[loader] ??= []).push(...names);
  note(LOADERS[kind], [entry]);
  for (const loader of LORA_LOADERS) note(loader, loras);
  allNodes().forEach(offerSaved);
}
