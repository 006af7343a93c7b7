// One picture, as large as the page.

import { element } from "../dom.js";
import { box, button, keepKeys, keepTabInside } from "./controls.js";

export class Viewer {
  #stage = box("stage");
  #about = box("about");
  #address = "";

  /** `onKey` and `buttons` are the board's, so that a picture can be corrected from here. */
  constructor({ step, onKey, onClose, buttons, status }) {
    this.onClose = onClose;
    const side = (label, key, symbol) => button(label, () => step(key), { symbol, bare: true });
    const close = button("Close", () => this.close(), { symbol: "times", key: "Esc", bare: true });
    this.element = element(
      "div",
      { className: "cdb cdb-viewer", role: "dialog", ariaLabel: "Picture", tabIndex: -1 },
      box("close", close),
      side("Previous", "ArrowLeft", "chevron-left"),
      this.#stage,
      side("Next", "ArrowRight", "chevron-right"),
      element("footer", {}, this.#about, box("actions", ...buttons), status),
    );
    this.#stage.addEventListener("click", ({ target }) => target === this.#stage && this.close());
    keepKeys(this.element, (event) => {
      const presses = ["Enter", " "].includes(event.key) && !(event.ctrlKey || event.metaKey);
      if (presses && event.target !== this.element) return false;
      if (!presses && event.key !== "Escape")
        return keepTabInside(this.element, event) || onKey(event);
      this.close();
      return true;
    });
  }

  get isOpen() {
    return this.element.isConnected;
  }

  /** The thumbnail stands in until the picture has come, and stays if that cannot be had. */
  show({ thumbnail, address, name, group, remarks, caption }) {
    if (!this.isOpen) document.body.appendChild(this.element).focus();
    this.#about.replaceChildren(
      element("b", {}, name),
      element("span", {}, [group, ...remarks].join(" · ")),
      element("q", {}, caption),
    );
    if (address === this.#address) return;
    this.#address = address;
    const picture = element("img", { src: address, alt: name, draggable: false });
    picture.onload = () => thumbnail.append(picture);
    this.#stage.replaceChildren(thumbnail);
  }

  close() {
    if (!this.isOpen) return;
    this.element.remove();
    this.#address = "";
    this.onClose();
  }
}
