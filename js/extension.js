// The entry point. Everything here is a convenience: each node works without it.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { addBoard, closeLostBoards } from "./board/node.js";
import { completeNames } from "./completion.js";
import { element } from "./dom.js";
import { showFailures } from "./failures.js";
import { addGallery } from "./gallery.js";
import { followJobs } from "./jobs.js";
import { refreshPanels } from "./panels.js";
import { addPlace, offerSaved } from "./saved.js";
import { addSummary } from "./summary.js";
import { describeTemplates } from "./templates.js";
import { addUpload } from "./upload.js";
import { addWarning } from "./warning.js";
import { COMPOSER, DISCOVER, LOAD, NAME, SAVERS } from "./wiring.js";

app.registerExtension({
  name: "ConceptDiscovery",

  init() {
    for (const file of ["style.css", "board/board.css"]) {
      const href = new URL(file, import.meta.url);
      document.head.append(element("link", { rel: "stylesheet", href }));
    }
    completeNames();
    describeTemplates();
    followJobs();
    api.addEventListener("graphChanged", () => refreshPanels());
  },

  nodeCreated(node) {
    if ([COMPOSER, DISCOVER].includes(node.comfyClass)) addWarning(node);
    if ([DISCOVER, LOAD, NAME].includes(node.comfyClass)) addGallery(node);
    if (SAVERS.includes(node.comfyClass)) addPlace(node);
    if (node.comfyClass === "ConceptLoadImages") addUpload(node);
    if (node.comfyClass === "ConceptGroups") addBoard(node);
    addSummary(node);
    offerSaved(node);
  },

  afterConfigureGraph() {
    setTimeout(showFailures); // by then the host has made it the workflow in view
    setTimeout(closeLostBoards);
  },
});
