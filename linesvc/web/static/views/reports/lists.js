// The paged tabs of Reports: totals by shift, lot and recipe, and the audit log.

import { callApi } from "../../api/client.js";
import {
  formatDateTime,
  formatNumber,
  formatPercent,
  formatShortDateTime,
  parseInputTime,
} from "../../i18n/format.js";
import { findMessage, t } from "../../i18n/messages.js";
import { createCard, createTable } from "../../ui/components.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";
import { createSelect } from "../../ui/inputs.js";
import { Pager } from "../../ui/paging.js";
import { REPORT_POLL_INTERVAL_MS } from "./production.js";

const PAGE_SIZE = 10;
const LOG_ACTIONS = /** @type {const} */ ([
  "changeover",
  "lot",
  "check",
  "retrain",
  "promote",
  "override",
  "rollback",
  "refusal",
  "rules",
  "recipe",
  "account",
  "label",
  "import",
  "export",
  "restore",
]);

/** @typedef {import("./reports.js").ReportContext} ReportContext */

/** @param {ReportContext} context @param {HTMLElement} container */
export function renderGroupTab(context, container) {
  setChildren(
    container,
    /** @type {const} */ (["shift", "lot", "recipe"]).map((dimension) => createGroupCard(context, dimension)),
  );
}

/**
 * The lists of shifts and of lots ignore the period, so that any of them can be found and chosen.
 * @param {ReportContext} context @param {"shift" | "lot" | "recipe"} by
 */
function createGroupCard({ view, loadFilter, getUrl, formatRecipe }, by) {
  const pager = new Pager(PAGE_SIZE);
  const searchInput = pager.createSearchInput(
    by === "shift" ? t("find.before") : t("common.search"),
    by === "shift" ? "date" : "search",
  );
  const tableContainer = h(".numeric");

  /** @returns {Promise<import("./reports.js").ReportFilter & { end?: number, search?: string }>} */
  async function loadQuery() {
    const filter = await loadFilter();
    if (by === "recipe") return { ...filter, recipe: undefined };
    if (by === "lot") return { recipe: filter.recipe, search: searchInput.value };
    return {
      recipe: filter.recipe,
      lot: filter.lot,
      end: searchInput.value ? parseInputTime(`${searchInput.value}T23:59:59`) : undefined,
    };
  }

  /** @param {string | number} name */
  function createGroupLink(name) {
    if (name === "") return t("report.no_lot");
    const filters = { shift: { period: name }, lot: { lot: name, period: "all" }, recipe: { recipe: name } };
    const text =
      by === "shift"
        ? formatShortDateTime(Number(name))
        : by === "recipe"
          ? formatRecipe(Number(name))
          : name;
    return h("a", { href: getUrl({ ...filters[by], tab: "production" }) }, text);
  }

  const renderTable = memoizeRender((/** @type {Schemas["GroupTotals"][]} */ groups) =>
    createTable(
      [t(`field.${by}`), t("metric.parts"), t("metric.yield")],
      groups.map((group) => [
        createGroupLink(group.name),
        formatNumber(group.parts),
        formatPercent(group.yield),
      ]),
    ),
  );
  view.followData(
    () =>
      pager.loadPage(async (range) =>
        callApi("get", "/api/report/groups", { query: { ...(await loadQuery()), by, ...range } }),
      ),
    (groups) => setChildren(tableContainer, renderTable(groups)),
    REPORT_POLL_INTERVAL_MS,
  );
  return createCard(t(`report_group.${by}`), by !== "recipe" && searchInput, tableContainer, pager.element);
}

/** @param {ReportContext} context @param {HTMLElement} container */
export function renderLogTab({ view, loadFilter }, container) {
  const pager = new Pager(PAGE_SIZE);
  const searchInput = pager.createSearchInput(t("common.search"));
  /** @type {string | undefined} */
  let action;
  /** @type {[string | undefined, string][]} */
  const actionOptions = LOG_ACTIONS.map((name) => [name, t(`log_action.${name}`)]);
  const actionSelect = createSelect(
    [[undefined, t("log.all")], ...actionOptions],
    action,
    (value) => ((action = value), pager.setOffset(0)),
  );
  actionSelect.ariaLabel = t("log.action");
  const tableContainer = h(".audit-log");
  const renderTable = memoizeRender((/** @type {Schemas["AuditEntry"][]} */ entries) =>
    createTable(
      [t("field.time"), t("field.user"), t("field.recipe"), t("log.action"), t("log.details")],
      entries.map(({ time, by, recipe, action, text }) => [
        formatDateTime(time),
        by,
        recipe,
        h("b", findMessage("log_action", action) ?? action),
        h("span", { lang: "en" }, text),
      ]),
    ),
  );
  setChildren(
    container,
    createCard(
      null,
      h(".action-bar", actionSelect, searchInput, h(".spacer"), pager.element),
      tableContainer,
    ),
  );
  view.followData(
    () =>
      pager.loadPage(async (range) =>
        callApi("get", "/api/report/changes", {
          query: { ...(await loadFilter()), action, search: searchInput.value, ...range },
        }),
      ),
    (entries) => setChildren(tableContainer, renderTable(entries)),
  );
}
