// The Defects tab: why and where parts are rejected, and faults that recur.

import { callApi } from "../../api/client.js";
import { formatCompactNumber, formatNumber, formatPercent } from "../../i18n/format.js";
import { findMessage, t } from "../../i18n/messages.js";
import { formatFace, formatKind } from "../../i18n/verdicts.js";
import { createThumbnailLink } from "../../images/thumbnails.js";
import { createCard, createEmptyState, createNotice, createTable } from "../../ui/components.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";
import { REPORT_POLL_INTERVAL_MS, createDistribution, fetchReport } from "./production.js";

const MAX_EXAMPLE_COUNT = 4;

/** @param {import("./reports.js").ReportContext} context @param {HTMLElement} container */
export function renderDefectTab(context, container) {
  const renderCards = memoizeRender(createDefectCards);
  const renderRecurringCard = memoizeRender(createRecurringCard);
  const fetchRecurringFaults = async () =>
    callApi("get", "/api/report/recurring", { query: await context.loadFilter() });
  context.view.followData(
    () => Promise.all([fetchReport(context), fetchRecurringFaults()]),
    ([report, faults]) =>
      setChildren(container, faults.length > 0 && renderRecurringCard(faults), renderCards(report)),
    REPORT_POLL_INTERVAL_MS,
  );
}

/** @param {Schemas["Report"]} report */
function createDefectCards({
  kinds,
  map,
  faces,
  views,
  reject_codes: rejectCodes,
  reason_codes: uninspectedCodes,
}) {
  /** @param {[string, number][]} counts */
  const createReasonDistribution = (counts) =>
    createDistribution(counts.map(([code, count]) => [findMessage("reason", code) ?? code, count]));
  const faceRows = faces
    .toSorted((a, b) => b.reject / b.parts - a.reject / a.parts)
    .map(({ face, parts, reject }) => [
      formatFace(face),
      formatNumber(parts),
      formatNumber(reject),
      formatPercent(reject / parts),
    ]);
  return [
    createCard(
      t("report.kinds"),
      createDistribution(kinds.map(([kind, count]) => [formatKind(kind), count])),
    ),
    createCard(t("report.positions"), createDefectMap(map)),
    faces.length > 0 &&
      createCard(
        t("report.faces"),
        h(".numeric", createTable([t("field.face"), t("metric.parts"), t("metric.rejected"), "%"], faceRows)),
      ),
    createCard(t("report.reject_reasons"), createReasonDistribution(rejectCodes)),
    createCard(t("report.uninspected_reasons"), createReasonDistribution(uninspectedCodes)),
    views.length > 0 && createCard(t("report.views"), createDistribution(views)),
  ];
}

/** @param {Schemas["RecurringFault"][]} faults */
function createRecurringCard(faults) {
  const rows = faults.map(({ pattern, kind, face, position: [x, y], parts: count, keys }) => {
    const position = { x: formatPercent(x, 0), y: formatPercent(y, 0) };
    const location = pattern === "spot" ? t("recurring.spot", position) : t("recurring.column");
    const title = [formatKind(kind), face && formatFace(face), t("part.count", { count })]
      .filter(Boolean)
      .join(" · ");
    return h(
      ".recurring-fault",
      createNotice("warning", h("b", title), h("p", location)),
      keys.slice(0, MAX_EXAMPLE_COUNT).map((key) => createThumbnailLink({ key })),
    );
  });
  return Object.assign(createCard(t("recurring.title"), rows), { className: "card full-row" });
}

/** @param {number[][]} countRows */
function createDefectMap(countRows) {
  const counts = countRows.flat();
  const maxCount = Math.max(...counts);
  if (maxCount <= 0) return createEmptyState(t("common.no_entries"));
  const cells = counts.map((count) => {
    const background = `color-mix(in srgb, var(--reject) ${Math.round((85 * count) / maxCount)}%, var(--surface-raised))`;
    return h(
      "span",
      { style: { background }, title: formatNumber(count) },
      count > 0 && formatCompactNumber(count),
    );
  });
  return h(".defect-map", cells);
}
