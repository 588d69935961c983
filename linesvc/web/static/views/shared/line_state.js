// Indicators of the line's state. Each has a label and an icon, so that none depends on colour alone.

import { formatAge } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { getRemedy } from "../../i18n/remedies.js";
import { createDetailedText } from "../../ui/components.js";
import { h } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";

const STATE_ICONS = /** @type {const} */ ({
  running: "play",
  idle: "pause",
  alarm: "warning",
  starting: "clock",
  shadow: "warning",
  fault: "stop",
  disconnected: "stop",
});

/**
 * @typedef {keyof typeof STATE_ICONS} DisplayState
 * @typedef {import("../../api/line_status.js").Connection} Connection
 * @typedef {{ state: DisplayState, title?: string, detail?: string | null, advice?: string }} StateDescription
 */

/** @param {Connection} connection @returns {DisplayState | null} */
export function getDisplayState({ status, isConnected }) {
  if (!isConnected) return "disconnected";
  return status && (status.state === "running" && status.idle ? "idle" : status.state);
}

/** @param {Connection} connection @returns {StateDescription | null} */
export function describeLineState(connection) {
  const [state, { status }] = [getDisplayState(connection), connection];
  if (!state) return null;
  if (!status) {
    const title = t("state.out_of_date");
    return { state, title, advice: t("state.check_pc") };
  }
  if (status.ready) {
    const advice = t("state.last_activity", { age: formatAge(status.idle_seconds) });
    return status.idle ? { state, advice } : { state };
  }
  const code = status.reason_code;
  const advice = [state !== "shadow" && t("state.nothing_passes"), code && getRemedy(code)];
  return {
    state,
    title: code ? t(`reason.${code}`) : "",
    detail: status.reason,
    advice: advice.filter(Boolean).join(" "),
  };
}

/** @param {DisplayState} state @param {string} label */
export const createStatePill = (state, label) =>
  h(`span.pill.${state}`, createIcon(STATE_ICONS[state]), label);

/** @param {StateDescription} description @param {{ name: string, details: string } | null} [product] */
export function createStateBanner({ state, title, detail, advice }, product) {
  return h(
    `.banner.${state}`,
    createIcon(STATE_ICONS[state]),
    h("h1", t(`state.${state}`)),
    h(
      ".explanation",
      title && h("b", title),
      advice && h("span", advice),
      detail && createDetailedText("", detail),
    ),
    product && h(".recipe-summary", h("strong", product.name), h("span", product.details)),
  );
}

/** A refusal or an alarm: its name, what to do, and the line's own message. @param {ReasonCode | null | undefined} code @param {string | null} message */
export function describeReason(code, message) {
  const remedy = code && getRemedy(code);
  const [title, detail] = createDetailedText(code ? t(`reason.${code}`) : "", message);
  return [title, remedy && ` · ${remedy}`, detail];
}
