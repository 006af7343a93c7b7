// Load Image Folder and Find Groups take a folder from the user's computer, dropped or chosen.

import { api } from "../../scripts/api.js";
import { element, statusLine } from "./dom.js";
import { addPanel, ask, asOneChange, fixHeight, setWidget } from "./host.js";
import { isWired } from "./wiring.js";

const [HEIGHT, SLIM_HEIGHT] = [92, 52];
const AT_ONCE = 4;
const LOOSE_FILES = "pictures";

export function addUpload(node, { slim = false } = {}) {
  const status = statusLine();
  const chooser = element("input", { type: "file", webkitdirectory: true, hidden: true });
  const button = element("button", { type: "button", onclick: () => chooser.click() }, "Choose a folder");
  const panel = element("div", { className: "cd-upload" }, button, chooser, status.line);
  status.say("or drop one here");

  /** `files` resolves to a map by path, with the folder's name first. */
  async function take(files) {
    if (button.disabled) return;
    button.disabled = true;
    try {
      const folder = await upload(await files, status.say);
      asOneChange(() => setFolder(node, folder));
      const { count } = await ask("count_pictures", { folder });
      status.say(`${count} ${count === 1 ? "picture" : "pictures"} in input/${folder}`);
    } catch (error) {
      status.complain(error);
    } finally {
      button.disabled = false;
    }
  }

  chooser.onchange = () => {
    take(new Map([...chooser.files].map((file) => [file.webkitRelativePath, file])));
    chooser.value = "";
  };
  node.onDragOver = (event) => event.dataTransfer.types.includes("Files");
  node.onDragDrop = (event) => {
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry());
    if (!entries.some(Boolean)) return false;
    take(droppedFiles(entries.filter(Boolean)));
    return true;
  };
  takeDrops(panel, node);
  panel.toggleAttribute("data-slim", slim);
  fixHeight(addPanel(node, "upload", panel), slim ? SLIM_HEIGHT : HEIGHT);
  node.setSize([node.size[0], node.computeSize()[1]]);
}

/** A panel lies over its node, which would not hear of what is dropped there. */
export function takeDrops(panel, node) {
  panel.ondragover = (event) => event.preventDefault();
  panel.ondrop = (event) => {
    event.preventDefault();
    event.stopPropagation();
    node.onDragDrop(event);
  };
}

/** Where the name comes from a text node, which other nodes may share, that is what changes. */
function setFolder(node, folder) {
  if (!isWired(node, "folder")) return setWidget(node, "folder", folder);
  const from = node.getInputNode(node.findInputSlot("folder"));
  if (!from?.type.startsWith("Primitive")) {
    throw new Error(`The pictures are in input/${folder}, but \`folder\` comes over a wire.`);
  }
  return setWidget(from, from.widgets[0].name, folder);
}

/** Files, or several folders, are gathered into one folder. */
async function droppedFiles(entries) {
  const prefix = entries.length === 1 && entries[0].isDirectory ? "" : `${LOOSE_FILES}/`;
  const files = new Map();
  for (const entry of entries) {
    for await (const [path, file] of filesBelow(entry)) files.set(prefix + path, file);
  }
  return files;
}

async function* filesBelow(entry) {
  if (entry.isFile) {
    yield [entry.fullPath.slice(1), await new Promise((done, fail) => entry.file(done, fail))];
    return;
  }
  const reader = entry.createReader();
  let some; // a browser hands over a hundred at a time
  while ((some = await new Promise((done, fail) => reader.readEntries(done, fail))).length) {
    for (const each of some) yield* filesBelow(each);
  }
}

async function upload(files, say) {
  const [name = ""] = files.keys().next().value?.split("/") ?? [];
  const inside = new Map([...files].map(([path, file]) => [path.slice(name.length + 1), file]));
  const { folder, wanted } = await ask("new_folder", { name, files: [...inside.keys()] });
  const waiting = [...wanted];
  let sent = 0;
  let failure;
  const sendRest = async () => {
    while (waiting.length && !failure) {
      const path = waiting.shift();
      await send(inside.get(path), `${folder}/${path}`).catch((error) => {
        failure ??= new Error(`Cannot upload ${path} (${error.message}). \`folder\` is unchanged.`);
      });
      say(`Uploading: ${++sent} of ${wanted.length}`);
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, sendRest));
  if (failure) throw failure;
  return folder;
}

async function send(file, path) {
  const body = new FormData();
  body.append("image", file, file.name);
  body.append("subfolder", path.slice(0, path.lastIndexOf("/")));
  const response = await api.fetchApi("/upload/image", { method: "POST", body });
  if (!response.ok) throw new Error(response.statusText);
}
