// The keyboard in Review.

import { t } from "../../i18n/messages.js";
import { isActionPending, showToast } from "../../ui/actions.js";

/** @param {View} view @param {import("./session.js").ReviewSession} session */
export function addKeyboardShortcuts(view, session) {
  const { editor } = session;
  /** @type {Record<string, () => unknown>} */
  const commands = {
    arrowright: () => session.moveSelection(1),
    arrowleft: () => session.moveSelection(-1),
    u: () => session.requestUndo(),
    z: () => editor.viewer.toggleZoom(),
    m: () => editor.toggleLayer("marks"),
    h: () => editor.toggleLayer("map"),
    p: () => editor.toggleLayer("template"),
    backspace: () => editor.updateDrawing({ boxes: editor.drawing.boxes.slice(0, -1) }),
  };

  /** @param {HTMLElement} control */
  function pressControl(control) {
    if (isActionPending()) showToast("warning", t("action.busy"));
    else if (control.matches(":disabled")) showToast("warning", t("review.not_seen"));
    else control.click();
  }

  /** @param {KeyboardEvent} event */
  function handleKeyDown(event) {
    const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const isTyping =
      /** @type {Element} */ (event.target).matches("select, input:not([type=checkbox])") ||
      document.querySelector("dialog");
    if (isTyping || event.repeat || (hasModifier && !isUndo)) return;
    const key = isUndo ? "u" : event.key.toLowerCase();
    const control = /** @type {HTMLElement | null} */ (
      view.root.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}"]`)
    );
    if (commands[key]) commands[key]();
    else if (control) pressControl(control);
    else return;
    event.preventDefault();
  }

  addEventListener("keydown", handleKeyDown, { signal: view.signal });
}
