// The host lists a pack's examples in the order of the disk, with the file's name as both title and
// description, and has no setting for either. This gives ours those of examples.json.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { element } from "./dom.js";

const numbered = (title, place) => `${String(place + 1).padStart(2, "0")}. ${title}`;

export function describeTemplates() {
  const list = api.getWorkflowTemplates;
  api.getWorkflowTemplates = async function (...values) {
    const packs = await list.apply(this, values);
    await arrange(packs).catch(console.warn); // the list works without
    return packs;
  };
}

async function arrange(packs) {
  const examples = await (await fetch(new URL("examples.json", import.meta.url))).json();
  const names = examples.map(([name]) => name);
  // The user may have given the pack's folder any name.
  const pack = Object.keys(packs).find((key) => names.every((name) => packs[key].includes(name)));
  if (!pack) return;
  packs[pack] = [...new Set([...names, ...packs[pack]])];

  // The host's store is private. It makes its entries anew when it has loaded its own templates.
  const store = app.extensionManager._p._s.get("workflowTemplates");
  const describe = () => {
    for (const entry of store.enhancedTemplates.filter((each) => each.sourceModule === pack)) {
      const place = names.indexOf(entry.name);
      if (place < 0) continue;
      const [, title, description] = examples[place];
      entry.title = numbered(title, place);
      entry.description = description;
    }
  };
  store.$subscribe(describe, { detached: true, flush: "sync" });
  document.head.append(element("style", {}, examples.map(descriptionRule).join("\n")));
}

/** Newer hosts leave the description off a card. */
function descriptionRule([name, title, description], place) {
  const card = `[data-testid="template-workflow-${name}"]:not(:has(p))`;
  const heading = `h3[title=${JSON.stringify(numbered(title, place))}]`;
  return `${card} :has(> ${heading})::after {
    content: ${JSON.stringify(description)};
    font-size: 0.8rem;
    opacity: 0.7;
  }`;
}
