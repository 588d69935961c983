// Reports view: the filter and the exports, above the tabs.

import { callApi, fetchBlob } from "../../api/client.js";
import { fetchLineStatus } from "../../api/line_status.js";
import { formatShortDateTime } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { createActionButton, createIconButton } from "../../ui/actions.js";
import { createLinkButton, createTab } from "../../ui/components.js";
import { createCloseButton, showDialog } from "../../ui/dialogs.js";
import { h, setChildren } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { createSelect } from "../../ui/inputs.js";
import { getViewUrl, parseOptionalNumber } from "../../ui/navigation.js";
import { fetchRecipes, formatRecipeName } from "../shared/recipe_selector.js";
import { renderDefectTab } from "./defects.js";
import { renderGroupTab, renderLogTab } from "./lists.js";
import { renderProductionTab } from "./production.js";

const PERIOD_DAY_COUNTS = new Map([
  ["day", 1],
  ["week", 7],
  ["month", 35],
]);
const PERIODS = /** @type {const} */ (["shift", "day", "week", "month", "all"]);
const TAB_NAMES = /** @type {const} */ (["production", "defects", "groups", "log"]);
const TAB_RENDERERS = {
  production: renderProductionTab,
  defects: renderDefectTab,
  groups: renderGroupTab,
  log: renderLogTab,
};
const CSV_TABLE_NAMES = /** @type {const} */ (["summary", "verdicts", "changes"]);
const SECONDS_PER_HOUR = 3600;
const DOWNLOAD_TIMEOUT_MS = 600000;

/**
 * @typedef {{ shift?: number, start?: number, lot?: string, recipe?: number }} ReportFilter
 * @typedef {object} ReportContext
 * @property {View} view
 * @property {() => Promise<ReportFilter>} loadFilter the latest shift and the last days move on with the line
 * @property {(changes: object) => string} getUrl
 * @property {(number: number) => string} formatRecipe
 */

/** @param {View} view */
export async function renderReportsView(view) {
  const { lot, period = lot ? "all" : "shift" } = view.parameters;
  const recipe = parseOptionalNumber(view.parameters.recipe);
  const tab = TAB_NAMES.find((name) => name === view.parameters.tab) ?? "production";
  const shift = parseOptionalNumber(period);
  const recipes = await view.loadData(fetchRecipes);

  /** @returns {Promise<ReportFilter>} */
  async function loadFilter() {
    if (period === "shift") {
      const { items } = await callApi("get", "/api/report/groups", { query: { by: "shift", limit: 1 } });
      return { lot, recipe, shift: items.length ? Number(items[0].name) : undefined };
    }
    const dayCount = PERIOD_DAY_COUNTS.get(period);
    const start =
      dayCount &&
      SECONDS_PER_HOUR * Math.floor((await fetchLineStatus()).time / SECONDS_PER_HOUR - 24 * dayCount);
    return { lot, recipe, shift, start };
  }

  /** @type {ReportContext} */
  const context = {
    view,
    loadFilter,
    getUrl: (changes) => getViewUrl("reports", { tab, period, lot, recipe, ...changes }),
    formatRecipe: (number) => {
      const summary = recipes.find((candidate) => candidate.number === number);
      return summary ? formatRecipeName(summary) : number ? `${number}` : t("report.no_recipe");
    },
  };
  const changeFilter = (/** @type {object} */ changes) => (location.hash = context.getUrl(changes));
  /** @type {[string, string][]} */
  const periodOptions = PERIODS.map((name) => [name, t(`period.${name}`)]);
  if (shift) periodOptions.unshift([period, formatShortDateTime(shift)]);
  /** @type {[number | undefined, string][]} */
  const recipeOptions = recipes
    .filter(({ number, product }) => number === product)
    .map(({ number }) => [number, context.formatRecipe(number)]);
  const filters = [
    Object.assign(
      createSelect(periodOptions, period, (value) => changeFilter({ period: value })),
      { ariaLabel: t("report.period") },
    ),
    Object.assign(
      createSelect([[undefined, t("report.all_recipes")], ...recipeOptions], recipe, (value) =>
        changeFilter({ recipe: value }),
      ),
      { ariaLabel: t("field.recipe") },
    ),
    lot &&
      Object.assign(
        createLinkButton(
          context.getUrl({ lot: null }),
          h("span", t("lot.name", { lot })),
          createIcon("reject"),
        ),
        { className: "button chip" },
      ),
  ];
  const tabs = TAB_NAMES.map((name) =>
    createTab(context.getUrl({ tab: name }), name === tab, t(`report_tab.${name}`)),
  );
  const exportButton = createIconButton("download", t("report.export"), () => showExportDialog(loadFilter));
  const container = h(`.tab.${tab}`);
  setChildren(
    view.root,
    h(".action-bar", filters, h(".spacer"), h(".button-group", tabs), exportButton),
    container,
  );
  TAB_RENDERERS[tab](context, container);
}

/** @param {ReportContext["loadFilter"]} loadFilter */
function showExportDialog(loadFilter) {
  /** @param {(typeof CSV_TABLE_NAMES)[number]} name */
  async function downloadCsv(name) {
    const { blob } = await fetchBlob("get", "/api/report/{name}.csv", {
      path: { name },
      query: await loadFilter(),
      timeoutMs: DOWNLOAD_TIMEOUT_MS,
    });
    const href = URL.createObjectURL(blob);
    h("a", { href, download: `linesvc-${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_TIMEOUT_MS);
  }
  const buttons = CSV_TABLE_NAMES.map((name) =>
    createActionButton("", () => downloadCsv(name), createIcon("download"), t(`csv.${name}`)),
  );
  showDialog(t("report.export"), h(".choices", buttons), h(".actions", createCloseButton(t("common.close"))));
}
