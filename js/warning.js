// What a node's last run warned of. Without a warning it takes no room on the node.

import { element } from "./dom.js";
import { heightOfMessage } from "./failures.js";
import { addPanel, fixHeight } from "./host.js";
import { followKey } from "./panels.js";

/** The panel is there from the start, as older versions of Nodes 2.0 show none that comes later. */
export function addWarning(node) {
  const panel = element("div", { className: "cd-warning", role: "alert" });
  const added = addPanel(node, "warning", panel);
  let grown = 0;
  fixHeight(added, 0);
  followKey(node, "summary", ({ summary }) => {
    const warning = summary?.problem ?? "";
    if (warning === panel.textContent) return;
    const [width, height] = node.size;
    const own = height - grown;
    panel.textContent = warning;
    fixHeight(added, warning ? heightOfMessage(warning, width) : 0);
    node.setSize([width, Math.max(own, node.computeSize()[1])]);
    grown = node.size[1] - own;
    node.setDirtyCanvas(true, true);
  });
}
