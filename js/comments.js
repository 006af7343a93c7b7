// The host takes comments and unchosen {a|b} options out of a prompt before it sends it. A
// composer's prompt keeps their lines, so that a message names the line that the user sees.

import { app } from "../../scripts/app.js";
import { COMPOSER } from "./wiring.js";

const COMMENT = /(\/\*[^]*?\*\/)(\w*)|\/\/.*/g;

app.registerExtension({
  name: "ConceptDiscovery.Comments",
  nodeCreated(node) {
    const host = app.extensions.find(({ name }) => name === "Comfy.DynamicPrompts");
    if (!host || node.comfyClass !== COMPOSER) return;
    for (const widget of node.widgets.filter((each) => each.dynamicPrompts && each.serializeValue)) {
      // The host makes its choices on a stand-in, which leaves the text box alone.
      const standIn = { dynamicPrompts: true };
      host.nodeCreated({ widgets: [standIn] });
      widget.serializeValue = (...values) => {
        const { value } = widget;
        standIn.value = typeof value === "string" ? withLinesOutside(blanked(value)) : value;
        return standIn.serializeValue(...values);
      };
    }
  },
});

/** With spaces for each block comment. One inside a word is put after it. */
function blanked(text) {
  return text.replace(COMMENT, (_, block, rest, place) => {
    if (!block) return "";
    const spaces = block.replace(/./gu, " ");
    return /\w/.test(text[place - 1] ?? "") ? rest + spaces : spaces + rest;
  });
}

/** With the line breaks inside braces moved to the first space after them. */
function withLinesOutside(text) {
  let depth = 0;
  let owed = 0;
  return text.replace(/\\.|[{}\s]/g, (sign) => {
    if (sign === "{") depth++;
    else if (sign === "}") depth = Math.max(0, depth - 1);
    else if (depth && sign === "\n") {
      owed++;
      return " ";
    } else if (!depth && !sign.trim()) {
      const breaks = "\n".repeat(owed);
      owed = 0;
      return breaks + sign;
    }
    return sign;
  });
}
