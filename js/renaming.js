// A rename is a line in an Edit Concepts node behind the source. So it is no input of discovery,
// and it is saved, exported and undone like the rest of the workflow.

import { allNodes, ask, asOneChange, setWidget, widget } from "./host.js";
import * as wiring from "./wiring.js";

// Each pattern has two groups: a name in brackets, and the same in the other way of writing it.
const BRACKETED = /(?<!\\)(?:<\s*([^<>\n]*?)\s*>|[<＜﹤]\s*([^<>＜＞﹤﹥\n]*?)\s*[>＞﹥])/g;
const LISTED = /<\s*([^<>\n]*?)\s*>|(?<=(?:^|[,;\n])\s*)([^,;\n<>=\s][^,;\n<>=]*?)(?=\s*(?:$|[,;\n=]))/g;

// The widgets that name concepts, and how they write them.
export const MENTIONS = {
  [wiring.COMPOSER]: { prompt: BRACKETED, negative: BRACKETED },
  [wiring.EDIT]: { keep: LISTED, rename: LISTED },
  ConceptAttentionMaps: { only: LISTED },
  ConceptPickLabel: { label: LISTED },
  KMMConceptPictures: { concept: LISTED },
};

/** The Edit Concepts that holds a source's names, if all that it feeds could go through one. */
export function renamerOf(source) {
  const nodes = wiring.outlets(source).map(({ node }) => node);
  const onlyRenames = (node) => !widget(node, "keep").value.trim() && !wiring.isWired(node, "more");
  return nodes.find(
    (node) =>
      node && wiring.edits(node) && wiring.lineageOf(node) && (nodes.length === 1 || onlyRenames(node)),
  );
}

/** Give a concept a name, and rewrite what mentions it. A refused name changes nothing. */
export async function rename(source, id, name) {
  const existing = renamerOf(source);
  const blank = { concepts: wiring.lineageOf(source), keep: "", rename: "" };
  const lineage = existing ? wiring.lineageOf(existing) : blank;
  const { text, keep } = await ask("rename", { lineage, concept_id: id, name });

  const changes = await newNamesAfter(source, existing, { ...lineage, keep, rename: text });
  asOneChange(() => {
    const renamer = existing ?? addRenamer(source);
    for (const { node, takeFrom } of wiring.outlets(source)) if (node !== renamer) takeFrom(renamer);
    setWidget(renamer, "rename", text);
    setWidget(renamer, "keep", keep);
    for (const [node, newNames] of changes) {
      for (const [key, value] of rewritten(node, newNames)) setWidget(node, key, value);
    }
  });
}

/** A Save Concepts that was wired to a source after its cards were named would save c1 and c2. */
export function saveUnderCardNames() {
  for (const source of allNodes().filter(wiring.makesNames)) {
    const renamer = renamerOf(source);
    if (!renamer || !/^#/m.test(widget(renamer, "rename").value)) continue;
    const savers = wiring.outlets(source).filter(({ node }) => node?.comfyClass === wiring.SAVE);
    if (savers.length) asOneChange(() => savers.forEach(({ takeFrom }) => takeFrom(renamer)));
  }
}

/** For each node that mentions concepts, new names by old. A merge may change more than one. */
async function newNamesAfter(source, renamer, lineage) {
  const planned = new Map([source, renamer].map((node) => [node, lineage]));
  const changes = new Map();
  for (const node of wiring.followers(source)) {
    if (node === renamer || !MENTIONS[node.comfyClass]) continue;
    const [before, after] = await Promise.all([namesAt(node), namesAt(node, planned)]);
    const newNames = new Map([...before].map(([id, name]) => [name, after.get(id)]));
    changes.set(node, newNames);
    const own = wiring.edits(node) && wiring.lineageOf(node, planned);
    if (own) planned.set(node, { ...own, ...Object.fromEntries(rewritten(node, newNames)) });
  }
  return changes;
}

function addRenamer(source) {
  const renamer = LiteGraph.createNode(wiring.EDIT, "Concept names");
  renamer.pos = [source.pos[0] + source.size[0] / 4, source.pos[1] - 45];
  renamer.flags.collapsed = true;
  source.graph.add(renamer);
  source.connect(0, renamer, 0);
  return renamer;
}

/** Names by id. There are none behind an Edit Concepts with a mistake in it. */
async function namesAt(node, planned) {
  const cards = await wiring.cardsAt(node, planned).catch(() => []);
  return new Map(cards.map((card) => [card.id, card.name]));
}

/** Pairs of a widget's name and its text with the new names. */
export function rewritten(node, newNames) {
  const alike = (typed) => (name) => name.normalize("NFKC") === typed.normalize("NFKC");
  const renamed = (mention, plain, other) => {
    const typed = plain ?? other;
    const old = newNames.has(typed) ? typed : [...newNames.keys()].find(alike(typed));
    const now = newNames.get(old) ?? old;
    if (now === old) return mention;
    return mention !== typed || /[,;]/.test(now) ? `<${now}>` : now;
  };
  const mentions = Object.entries(MENTIONS[node.comfyClass]);
  return mentions.map(([key, pattern]) => [key, widget(node, key).value.replace(pattern, renamed)]);
}
