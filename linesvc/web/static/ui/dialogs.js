// Modal dialogs.

import { t } from "../i18n/messages.js";
import { DOUBLE_TAP_INTERVAL_MS, createButton, createForm, isActionPending } from "./actions.js";
import { h } from "./dom.js";

/** @param {string} title @param {Child[]} children */
export function showDialog(title, ...children) {
  const dialog = h(
    "dialog.opening",
    { ariaLabel: title, onclose: () => dialog.remove() },
    h("h1", title),
    children,
  );
  // Closing it would hide the outcome of a request in flight.
  dialog.oncancel = (event) => {
    if (isActionPending()) event.preventDefault();
  };
  document.body.append(dialog);
  dialog.showModal();
  // The second tap of a double tap must not press the button that appears under the finger.
  setTimeout(() => dialog.classList.remove("opening"), DOUBLE_TAP_INTERVAL_MS);
  return dialog;
}

/** @param {string} label */
export const createCloseButton = (label = t("common.cancel")) =>
  createButton("", () => isActionPending() || closeDialogs(), label);

export const closeDialogs = () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close());

/**
 * Asks before `action`. `content` says what will happen, or holds the inputs.
 * @param {string} title
 * @param {Child} content
 * @param {string} submitLabel
 * @param {import("./actions.js").Action} action
 */
export function showFormDialog(title, content, submitLabel, action) {
  const submitAndClose = async () => {
    await action();
    // A toast that the action showed outlives the dialog.
    const toast = /** @type {HTMLElement | null} */ (dialog.querySelector(".toast"));
    dialog.close();
    if (toast) document.body.appendChild(toast).showPopover();
  };
  const dialog = showDialog(title, createForm(content, submitLabel, submitAndClose, createCloseButton()));
  return dialog;
}
