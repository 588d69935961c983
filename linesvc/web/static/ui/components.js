// Widgets that only display.

import { ApiError } from "../api/client.js";
import { capitalize } from "../i18n/format.js";
import { t } from "../i18n/messages.js";
import { h } from "./dom.js";
import { createIcon } from "./icons.js";

const SEVERITY_ICONS = /** @type {const} */ ({
  success: "pass",
  info: "info",
  warning: "warning",
  error: "warning",
});

/** @typedef {keyof typeof SEVERITY_ICONS} Severity */

/** @param {Outcome} outcome */
export const createBadge = (outcome) =>
  h(`span.badge.${outcome}`, createIcon(outcome), t(`outcome.${outcome}`));
/** @param {Child} title @param {Child[]} children */
export const createCard = (title, ...children) => h("section.card", title && h("h2", title), children);
/** @param {Child} text */
export const createEmptyState = (text) => h("p.empty-state", text);
/** @param {Child} text */
export const createHint = (text) => h("p.hint", text);
/** @param {string} label @param {Child} value @param {Child} [detail] */
export const createMetric = (label, value, detail) =>
  h(".metric", h("span", label), h("strong", value), h("small", detail));
/** @param {string} href @param {Child[]} children */
export const createLinkButton = (href, ...children) => h("a.button", { href }, children);
/** @param {string} href @param {boolean} isCurrent @param {Child[]} children */
export const createTab = (href, isCurrent, ...children) =>
  h("a.button", { href, ariaCurrent: `${isCurrent}` }, children);

/** @param {Severity} severity @param {Child[]} children */
export const createNotice = (severity, ...children) =>
  h(`.notice.${severity}`, createIcon(SEVERITY_ICONS[severity]), h("div", children));

/** A translated title above the server's English text, which names the values. @param {string} title @param {string | null} [detail] */
export const createDetailedText = (title, detail) => [
  h("b", title),
  detail && h("small.detail", { lang: "en" }, capitalize(detail)),
];

/** @param {unknown} error */
export function describeError(error) {
  if (!(error instanceof ApiError)) {
    reportError(error);
    return createDetailedText(t("error.unexpected"), `${error}`);
  }
  if (error.status === null) return createDetailedText(t("error.no_response"));
  return createDetailedText(
    error.code ? t(`error_code.${error.code}`, error.params) : t("error.unexpected"),
    error.message,
  );
}

/** @param {Child[]} headings @param {Child[][]} rows @param {string} emptyText */
export function createTable(headings, rows, emptyText = t("common.no_entries")) {
  if (!rows.length) return createEmptyState(emptyText);
  const headingRow = h(
    "tr",
    headings.map((heading) => h("th", heading)),
  );
  const bodyRows = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell) => h("td", cell)),
    ),
  );
  return h(".table-container", h("table", h("thead", headingRow), h("tbody", bodyRows)));
}
