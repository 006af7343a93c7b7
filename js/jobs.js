// Follows the jobs that this page queues. The host gives their news to the workflow in view, but
// training is long enough for a user to open another one, so each job is tied to its own tab.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { finishCorrections } from "./board/node.js";
import { noteFailures } from "./failures.js";
import { finishRenames } from "./gallery.js";
import { ask, tabInView, widget } from "./host.js";
import { rememberKeys } from "./keys.js";
import { refreshPanels } from "./panels.js";
import { saveUnderCardNames } from "./renaming.js";
import { noteSaved } from "./saved.js";
import { clearSkipped, noteSilentNodes, silentNodes } from "./skipped.js";
import { isOurs } from "./wiring.js";

const ENDINGS = ["execution_success", "execution_error", "execution_interrupted"];
const PROGRESS_TEXT = "$$node-text-preview";

const jobs = new Map(); // the tab and the graph of each unfinished job, by its id
let queueing = Promise.resolve(); // a short job can end before the page has learned its id

export function followJobs() {
  const [run, send] = [app.queuePrompt, api.queuePrompt];
  app.queuePrompt = async function (...values) {
    await Promise.all([finishRenames(), finishCorrections()]);
    saveUnderCardNames();
    return run.apply(this, values);
  };
  api.queuePrompt = function (number, job, ...rest) {
    const tab = tabInView();
    const answer = send.call(this, number, job, ...rest);
    queueing = Promise.allSettled([queueing, noteQueued(tab, job.output, answer)]);
    return answer;
  };

  noteSilentNodes();
  for (const ending of ENDINGS) api.addEventListener(ending, noteEnded);
  for (const next of ["executing", ...ENDINGS]) api.addEventListener(next, clearProgressText);
  window.addEventListener("focus", () => refreshPanels({ force: true })); // files may have gone
  api.addEventListener("reconnected", () => refreshPanels({ force: true }));
  api.addEventListener("concept_discovery.shown", ({ detail }) => {
    noteSaved(detail);
    refreshPanels({ force: true });
  });
}

async function noteQueued(tab, graph, answer) {
  const { prompt_id: id, node_errors: refusals } = await answer.catch((error) => error.response);
  noteFailures(tab, Object.entries(refusals ?? {}).map(refusal));
  if (!id) return;
  jobs.set(id, { tab, graph });
  rememberKeys(tab, await keysOf(id));
}

/** There are none for a job that was taken out of the queue. */
const keysOf = (id) => ask("job", { job_id: id });

function refusal([id, { class_type: kind, errors }]) {
  // The host repeats a node's own refusal for each input that it looked at, after the input's name.
  const cause = ({ type, message, details }) =>
    type === "custom_validation_failed" ? details.replace(/^\w+ - /, "") : `${message}: ${details}`;
  return { id, kind, message: [...new Set(errors.map(cause))].join("\n") };
}

async function noteEnded({ type: how, detail: { prompt_id: id, ...ending } }) {
  const silent = silentNodes();
  await queueing;
  const { tab = tabInView(), graph = {} } = jobs.get(id) ?? {}; // unknown after a reload
  const known = jobs.delete(id);
  if (how === "execution_success") clearSkipped(silent, { id, tab, graph });
  if (ending.exception_message) {
    const { node_id, node_type: kind, exception_message: message, exception_type: type } = ending;
    noteFailures(tab, [{ id: node_id, kind, message, type }], { add: true });
  }
  if (!known) return;
  const keys = await keysOf(id);
  for (const [other, queued] of [...jobs]) {
    if (queued.tab !== tab) continue;
    const waiting = await keysOf(other);
    if (Object.keys(waiting).length) Object.assign(keys, waiting);
  }
  rememberKeys(tab, keys);
  refreshPanels({ force: true });
}

/** The host would leave "up to 0:03:00 left" on a node that has stopped early. */
function clearProgressText() {
  for (const node of app.canvas.graph.nodes) {
    const text = widget(node, PROGRESS_TEXT);
    if (text && isOurs(node)) node.removeWidget(text);
  }
}
