// What the composer's last run warned of. Without a warning it takes no room on the node.

import { addMessage } from "./failures.js";
import { followKey } from "./panels.js";

export function addWarning(node) {
  let [shown, remove] = ["", null];
  followKey(node, "summary", ({ summary }) => {
    const warning = summary?.problem ?? "";
    if (warning === shown) return;
    remove?.();
    [shown, remove] = [warning, warning ? addMessage(node, warning, "warning") : null];
  });
}
