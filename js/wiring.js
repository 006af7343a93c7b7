// Which concepts reach a node. Only the wires are read here: the server works out the names.

import { ask, widget } from "./host.js";
import { keyOf } from "./keys.js";

export const DISCOVER = "DiscoverConcepts";
export const LOAD = "ConceptLoad";
export const NAME = "ConceptName";
export const EDIT = "ConceptEdit";
export const COMPOSER = "ConceptANDComposer";
export const SAVE = "ConceptSave";
export const SAVERS = [SAVE, "ConceptSaveDataset", "ConceptSaveLabels", "KMMSaveLatents"];
export const LOAD_WIDGETS = ["name", "trigger", "strength"];

const CATEGORY = "concept discovery";
const CARRIERS = ["CONCEPTS", "CONCEPT_RESULTS"];
const BYPASSED = 4;

const isBypassed = (node) => node.mode === BYPASSED;

export const isOurs = (node) => node.constructor.nodeData?.category?.startsWith(CATEGORY);

export const edits = (node) => node.comfyClass === EDIT && !isBypassed(node);

export const isWired = (node, name) =>
  node.inputs.some((input) => input.name === name && input.link != null);

export const merges = (node) => edits(node) && isWired(node, "more");

/** The nodes that a node takes its concepts from: two for a merge, otherwise at most one. */
function suppliers(node) {
  const carries = (input) => node.type === "Reroute" || CARRIERS.includes(input.type);
  const found = node.inputs.map((input, slot) => carries(input) && node.getInputNode(slot));
  return found.filter(Boolean);
}

export const makesNames = (node) =>
  [DISCOVER, LOAD, NAME].includes(node.comfyClass) && !isBypassed(node);

/**
 * The lineage of nodes/gallery.py for what a node puts out, or null if only a job can tell.
 * `planned` holds, by node, the lineages of a change that is not made yet.
 */
export function lineageOf(node, planned = new Map()) {
  if (planned.has(node)) return planned.get(node);
  if (makesNames(node)) {
    if (node.comfyClass === LOAD) {
      const [saved, trigger, strength] = LOAD_WIDGETS.map((name) => widget(node, name).value);
      const known = saved && !LOAD_WIDGETS.some((name) => isWired(node, name));
      return known ? { saved, trigger, strength } : null;
    }
    const run = keyOf(node);
    return run ? { run } : null;
  }
  const lineages = suppliers(node).map((each) => lineageOf(each, planned));
  const [concepts = null, more] = lineages;
  if (!edits(node)) return concepts;
  if (!concepts || more === null || isWired(node, "keep") || isWired(node, "rename")) return null;
  return { concepts, more, keep: widget(node, "keep").value, rename: widget(node, "rename").value };
}

/** The `cards`, and whether they are still in `training`. */
export const describe = async (lineage) => (lineage ? ask("cards", { lineage }) : { cards: [] });

/** Of the concepts as a node's own widgets meet them: merged, but not yet kept or renamed. */
export function lineageInto(node, planned) {
  const lineage = lineageOf(node, planned);
  return lineage && edits(node) ? { ...lineage, keep: "", rename: "" } : lineage;
}

export const cardsAt = async (node, planned) => (await describe(lineageInto(node, planned))).cards;

/** The nodes that get a source's names, each after those that supply it. */
export function followers(source) {
  const reached = [source];
  for (const node of source.graph.computeExecutionOrder(false)) {
    if (!makesNames(node) && suppliers(node).some((each) => reached.includes(each))) {
      reached.push(node);
    }
  }
  return reached.slice(1);
}

/**
 * The inputs that a source is wired to, except those where a rename would cost training. Each has
 * its `node`, unless it is a subgraph's output, and can be told to `takeFrom` another.
 */
export function outlets(source) {
  const { graph } = source;
  return (source.outputs[0].links ?? [])
    .map((id) => graph.getLink(id))
    .map(({ target_id: id, target_slot: slot, targetIsIoNode }) => {
      if (targetIsIoNode) return { takeFrom: (n) => graph.outputs[slot].connect(n.outputs[0], n) };
      const node = graph.getNodeById(id);
      return { node, takeFrom: (other) => other.connect(0, node, slot) };
    })
    .filter(({ node }) => node?.comfyClass !== DISCOVER);
}
