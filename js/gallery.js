// The cards on a node that concepts come out of.

import { cardElement } from "./card.js";
import { copyText, element, statusLine } from "./dom.js";
import { addPanel, ask, asOneChange, hook, setWidget, widget } from "./host.js";
import { keyOf } from "./keys.js";
import { keepFresh } from "./panels.js";
import { rename, renamerOf } from "./renaming.js";
import * as wiring from "./wiring.js";

const HEIGHT = 220; // one row of cards and the status line
const MOST_ROWS = 3; // that the node grows for
const MARGINS = 20; // that the canvas leaves above and below a panel
const WIDTH = 380;
const TEXT_HEIGHT = 70;

let lastAction = Promise.resolve(); // one at a time, since each reads what the last one wrote

/** A name that is typed, or is on its way into the workflow, belongs to the job that comes next. */
export function finishRenames() {
  if (document.activeElement?.matches(".cd-name")) document.activeElement.blur();
  return lastAction;
}

export function addGallery(node) {
  const gallery = new Gallery(node);
  addPanel(node, "gallery", gallery.panel, { getMinHeight: () => gallery.height + MARGINS });
  for (const { type, options } of node.widgets) {
    if (type === "customtext") options.getMaxHeight = () => TEXT_HEIGHT; // spare room is for cards
  }
  node.setSize([Math.max(node.size[0], WIDTH), node.computeSize()[1]]);
  keepFresh(node, gallery);
  if (node.comfyClass !== wiring.LOAD) return;
  for (const name of wiring.LOAD_WIDGETS) hook(widget(node, name), "callback", () => gallery.refresh());
}

class Gallery {
  height = HEIGHT; // that its cards need
  #grid = element("div", { className: "cd-cards", tabIndex: -1 });
  #more = element("div", { className: "cd-status", hidden: true });
  #status = statusLine();
  #question = ""; // what the cards were last asked for
  #asked = 0;
  #drawn = new Map(); // elements by their cards, as JSON

  #actions = {
    rename: (card, name) => this.#act(() => rename(this.node, card.id, name)),
    copy: (card) => this.#act(() => copyEmbedding(card, this.node)),
    add: (card, event) => this.#pickComposer(event, (to) => this.#act(() => addTerm(card, to))),
  };

  constructor(node) {
    this.node = node;
    const parts = [this.#grid, this.#more, this.#status.line];
    this.panel = element("div", { className: "cd-gallery" }, ...parts);
    this.#grid.dataset.captureWheel = "true";
    const sizes = new ResizeObserver(() => requestAnimationFrame(() => this.#makeRoom()));
    for (const each of [this.panel, ...parts]) sizes.observe(each);
  }

  /** Ask for the cards again, if the workflow now gives other ones. */
  async refresh({ force = false } = {}) {
    if (!this.node.graph) return;
    const renamer = renamerOf(this.node);
    const lineages = [wiring.lineageOf(this.node), renamer && wiring.lineageOf(renamer)];
    const merges = wiring.followers(this.node).filter(wiring.merges);
    lineages.push(...merges.map((merge) => wiring.lineageInto(merge)));
    if (!force && JSON.stringify(lineages) === this.#question) return;
    this.#question = JSON.stringify(lineages);

    const turn = ++this.#asked;
    const [own, renamed, ...arriving] = await Promise.allSettled(lineages.map(wiring.describe));
    if (turn !== this.#asked) return;
    const { cards = [], training } = own.value ?? {};
    const [kept, ...merged] = [renamed, ...arriving].map(namesById);
    const named = cards.map(({ id, name: first, ...card }) => {
      const name = kept?.get(id) ?? merged[merges.indexOf(renamer)]?.get(id) ?? first;
      const later = merged.map((names, n) => merges[n] !== renamer && names?.get(id));
      const mergedAs = later.find((each) => each && each !== name);
      return { ...card, id, name, mergedAs, leftOut: Boolean(renamer && kept && !kept.has(id)) };
    });
    this.#draw(named, training ? null : this.#actions);
    if (training) this.#status.say("Training. These samples are rough.");
    else if (own.reason) this.#status.say(own.reason.message);
    else if (renamed.reason) this.#status.say(`${renamer.title}: ${renamed.reason.message}`, true);
    else this.#status.say(cards.length ? "Type over a name to change it." : this.#hint());
  }

  #hint() {
    if (this.node.comfyClass !== wiring.LOAD) return "Run the workflow to see its concepts here.";
    return "Choose a set that Save Concepts wrote, an embedding or a LoRA.";
  }

  /** A card that is unchanged keeps its element, and with it the focus and half-typed text. */
  #draw(cards, actions) {
    const showRole = cards.some((card) => card.role !== cards[0].role);
    const drawn = new Map();
    for (const [index, card] of cards.entries()) {
      const key = JSON.stringify([index, card, showRole, !actions]);
      const made = this.#drawn.get(key) ?? cardElement(card, actions, showRole);
      const present = this.#grid.children[index];
      if (!present) this.#grid.append(made);
      else if (present !== made) present.replaceWith(made);
      drawn.set(key, made);
    }
    while (this.#grid.children.length > cards.length) this.#grid.lastChild.remove();
    this.#drawn = drawn;
    this.#makeRoom();
  }

  /** The node grows to show whole rows. Only a panel that is in view can be measured. */
  #makeRoom() {
    const [grid, node] = [this.#grid, this.node];
    if (!this.panel.offsetWidth || !node.graph) return;
    const ends = [...grid.children].map((card) => card.offsetTop + card.offsetHeight);
    const rows = [...new Set(ends)].slice(0, MOST_ROWS);
    const gaps = 2 * parseFloat(getComputedStyle(this.panel).rowGap);
    const below = this.#more.offsetHeight + this.#status.line.offsetHeight + gaps;
    this.height = Math.max(HEIGHT, Math.ceil((rows.at(-1) ?? 0) + below));
    this.panel.style.minHeight = `${this.height}px`;
    this.#more.textContent = `Scroll for all ${ends.length}, or make the node larger.`;
    this.#more.hidden = !(ends.at(-1) > Math.max(rows.at(-1), grid.clientHeight + 1));
    const [, least] = node.computeSize();
    if (least <= node.size[1]) return;
    node.setSize([node.size[0], least]);
    node.setDirtyCanvas(true, true);
  }

  /** Resolves to whether it worked. */
  #act(action) {
    lastAction = lastAction.then(async () => {
      try {
        const news = await action();
        await this.refresh();
        if (news) this.#status.say(news);
        return true;
      } catch (error) {
        this.#status.complain(error);
        return false;
      }
    });
    return lastAction;
  }

  #pickComposer(event, use) {
    const composers = wiring.followers(this.node).filter((n) => n.comfyClass === wiring.COMPOSER);
    if (composers.length < 2) return use(composers[0]);
    const entries = composers.map((node) => ({
      content: `#${node.id} ${node.title}`.replace(/[<>&]/g, " "), // the menu reads HTML
      callback: () => void use(node),
    }));
    return new LiteGraph.ContextMenu(entries, { event, title: "Add to" });
  }
}

const namesById = ({ value }) => value && new Map(value.cards.map(({ id, name }) => [id, name]));

async function copyEmbedding({ id }, source) {
  const savers = wiring.followers(source).filter((node) => node.comfyClass === wiring.SAVE);
  const question = { lineage: wiring.lineageOf(source), saves: savers.map(keyOf).filter(Boolean) };
  const { text, lora } = await ask("embedding", { ...question, concept_id: id });
  await copyText(text);
  return `Copied ${text}${lora ? `. It needs the LoRA ${lora}.` : ""}`;
}

async function addTerm({ id }, composer) {
  if (!composer) throw new Error("Connect a Concept AND Composer to `concepts` first.");
  if (wiring.isWired(composer, "prompt")) throw new Error("The composer's prompt comes over a wire.");
  const card = (await wiring.cardsAt(composer)).find((each) => each.id === id);
  if (!card) throw new Error("Edit Concepts does not keep this concept. Add it to `keep` first.");
  const term = card.around.join(`<${card.name}>`);
  const prompt = widget(composer, "prompt").value.trimEnd();
  const joint = !prompt ? "" : /\bAND(_PERP)?$/.test(prompt) ? " " : " AND ";
  asOneChange(() => setWidget(composer, "prompt", prompt + joint + term));
  return `Added ${term}`;
}
