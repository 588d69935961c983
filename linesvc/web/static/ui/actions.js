// Buttons, forms and notifications. Every request that changes something runs through `runAction`.

import { isTransientError, runIdempotently } from "../api/client.js";
import { requestRefresh, sleep } from "../api/polling.js";
import { t } from "../i18n/messages.js";
import { createNotice, describeError } from "./components.js";
import { getPageElement, h, setChildren } from "./dom.js";
import { createIcon } from "./icons.js";

export const DOUBLE_TAP_INTERVAL_MS = 500;
const TOAST_DURATION_MS = 3000;

/** @type {Promise<unknown> | null} */
let pendingAction = null;

/** @typedef {() => unknown} Action */

export const isActionPending = () => pendingAction !== null;

export async function waitForPendingAction() {
  while (pendingAction) await pendingAction;
}

/**
 * Runs one action at a time, shows that it is in flight, and then refreshes the view, so that a conflict shows
 * the current state. It clears no input. Resolves to whether the action succeeded.
 * @param {Action} action
 * @param {(error: unknown) => void} showError by default a toast, which offers to retry a transient error
 */
export async function runAction(action, showError = (error) => showErrorToast(error, action)) {
  if (pendingAction) {
    showToast("warning", t("action.busy"));
    return false;
  }
  dismissToast();
  document.body.ariaBusy = "true";
  const result = runIdempotently(action).then(
    () => true,
    (error) => (showError(error), false),
  );
  pendingAction = result;
  const hasSucceeded = await result;
  pendingAction = document.body.ariaBusy = null;
  requestRefresh();
  return hasSucceeded;
}

/**
 * Disables `button` until `result` resolves, and for at least the duration of a double tap.
 * @param {HTMLButtonElement} button
 * @param {Promise<unknown>} result
 */
async function showButtonProgress(button, result) {
  button.ariaBusy = button.ariaDisabled = "true";
  await Promise.all([result.then(() => (button.ariaBusy = null)), sleep(DOUBLE_TAP_INTERVAL_MS)]);
  button.ariaDisabled = null;
}

/** A button that changes only the page. @param {string} classSelector @param {Action} onclick @param {Child[]} children */
export function createButton(classSelector, onclick, ...children) {
  const button = h("button", { type: "button", onclick: () => void onclick() }, children);
  button.classList.add(...classSelector.split(".").slice(1));
  return button;
}

/** @param {import("./icons.js").IconName} iconName @param {string} label @param {Action} onclick */
export const createIconButton = (iconName, label, onclick) =>
  Object.assign(createButton(".icon-button", onclick, createIcon(iconName)), {
    ariaLabel: label,
    title: label,
  });

/** A button that sends a request. @param {string} classSelector @param {Action} action @param {Child[]} children */
export function createActionButton(classSelector, action, ...children) {
  /** @type {HTMLButtonElement} */
  const button = createButton(
    classSelector,
    () => button.ariaDisabled || showButtonProgress(button, runAction(action)),
    children,
  );
  return button;
}

/**
 * After an error the form shows it, and keeps its input for another attempt.
 * @param {Child} fields
 * @param {string} submitLabel
 * @param {Action} action
 * @param {Child[]} extraButtons
 */
export function createForm(fields, submitLabel, action, ...extraButtons) {
  const errorContainer = h(".form-error", { role: "alert" });
  const submitButton = h("button.primary", submitLabel);
  const showError = (/** @type {unknown} */ error) =>
    setChildren(errorContainer, createNotice("error", describeError(error)));
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    if (submitButton.ariaDisabled) return;
    setChildren(errorContainer);
    showButtonProgress(submitButton, runAction(action, showError));
  };
  return h(
    "form",
    { onsubmit },
    h(".fields", fields),
    errorContainer,
    h(".actions", extraButtons, submitButton),
  );
}

export const dismissToast = () => document.querySelector(".toast")?.remove();

/** Call it when the subject of a failed action leaves the screen, or Retry would apply to another one. */
export const dismissRetryToast = () => document.querySelector(".toast:has(.retry)")?.remove();

/**
 * An error stays until it is dismissed.
 * @param {import("./components.js").Severity} severity
 * @param {Child} content
 * @param {Child[]} buttons
 */
export function showToast(severity, content, ...buttons) {
  dismissToast();
  const toast = h(".toast", { role: "alert", popover: "manual" }, createNotice(severity, content), buttons);
  // A modal dialog covers everything outside it, and makes it inert.
  (document.querySelector("dialog[open]") ?? getPageElement("body")).append(toast);
  toast.showPopover();
  if (severity !== "error") setTimeout(() => toast.remove(), TOAST_DURATION_MS);
}

/** @param {unknown} error @param {Action} action */
function showErrorToast(error, action) {
  showToast(
    "error",
    describeError(error),
    isTransientError(error) && createActionButton(".primary.retry", action, t("common.retry")),
    createIconButton("reject", t("common.close"), dismissToast),
  );
}

/** Runs `action` after the pending one. Only for input whose meaning does not depend on that one's result. @param {Action} action */
export async function queueAction(action) {
  while (pendingAction) await pendingAction;
  return runAction(action);
}
