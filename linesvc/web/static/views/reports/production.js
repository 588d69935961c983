// The Production tab: totals, the timeline, and the yield by class.

import { callApi } from "../../api/client.js";
import { formatDate, formatDay, formatNumber, formatPercent, formatShortTime } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { formatGrade } from "../../i18n/verdicts.js";
import { createChart, getThemeColour } from "../../ui/charts.js";
import { createCard, createEmptyState, createMetric } from "../../ui/components.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";

export const REPORT_POLL_INTERVAL_MS = 30000;

/**
 * @typedef {Schemas["Report"]} Report
 * @typedef {import("./reports.js").ReportContext} ReportContext
 */

/** @param {ReportContext} context */
export const fetchReport = async ({ loadFilter }) =>
  callApi("get", "/api/report", { query: await loadFilter() });

/** @param {ReportContext} context @param {HTMLElement} container */
export function renderProductionTab(context, container) {
  const drawTimeline = createChart(t("report.timeline"), context.view.signal);
  const renderCards = memoizeRender((/** @type {Report} */ report) => {
    /** @param {string} title @param {[string, number][]} counts */
    const createClassCard = (title, counts) =>
      counts.length > 0 && createCard(title, createDistribution(counts, report.parts));
    const timeline = report.parts
      ? drawTimeline(...createTimelineChart(report))
      : createEmptyState(t("live.no_parts"));
    return [
      createSummaryMetrics(report),
      Object.assign(createCard(t("report.timeline"), timeline), { className: "card full-row" }),
      createClassCard(
        t("rules_section.quality"),
        report.qualities.map(({ name, parts }) => [`${name}`, parts]),
      ),
      createClassCard(
        t("report.calibres"),
        report.calibres.map(({ name, parts }) => [`${t("field.calibre")} ${name}`, parts]),
      ),
      createClassCard(
        t("report.shades"),
        report.shades.map(([shade, count]) => [`${t("field.shade")} ${shade}`, count]),
      ),
      createClassCard(
        t("report.grades"),
        report.grades.map(([grade, count]) => [formatGrade(grade), count]),
      ),
    ];
  });
  context.view.followData(
    () => fetchReport(context),
    (report) => setChildren(container, renderCards(report)),
    REPORT_POLL_INTERVAL_MS,
  );
}

/** @param {Report} report */
function createSummaryMetrics(report) {
  return h(
    ".metrics",
    createMetric(
      t("metric.parts"),
      formatNumber(report.parts),
      report.shadow > 0 && `${t("state.shadow")}: ${formatNumber(report.shadow)}`,
    ),
    createMetric(
      t("metric.yield"),
      formatPercent(report.yield),
      report.unsure
        ? `${t("reason.low_grade_confidence")}: ${formatNumber(report.unsure)}`
        : t("part.count", { count: report.pass }),
    ),
    createMetric(
      t("metric.rejected"),
      formatNumber(report.reject),
      formatPercent(report.reject / report.parts),
    ),
    createMetric(
      t("outcome.uninspected"),
      formatNumber(report.uninspected),
      formatPercent(report.uninspected / report.parts),
    ),
    createMetric(
      t("metric.latency"),
      [formatNumber(report.latency_p99_ms), h("em", "ms")],
      `p50: ${formatNumber(report.latency_p50_ms)} ms`,
    ),
  );
}

/** Intervals without parts are empty, so a stop is visible. @param {Report} report @returns {[object[], Record<string, unknown>]} */
function createTimelineChart({ timeline, step }) {
  const hasTime = step === "hour" || step === "shift";
  const labels = timeline.map(({ name }) =>
    hasTime ? `${formatDay(Number(name))} ${formatShortTime(Number(name))}` : formatDate(Number(name)),
  );
  /** @param {Outcome} outcome @param {string} patternShape */
  const createTrace = (outcome, patternShape) => ({
    type: "bar",
    name: t(`outcome.${outcome}`),
    y: timeline.map((interval) => interval[outcome]),
    hovertext: labels,
    hoverinfo: "text+y",
    marker: {
      color: getThemeColour(outcome),
      pattern: { shape: patternShape, fgcolor: getThemeColour("surface"), fillmode: "overlay", size: 6 },
    },
  });
  const tickvals = [...labels.keys()].filter((index) => index % Math.ceil(labels.length / 8) === 0);
  const xaxis = {
    tickvals,
    ticktext: tickvals.map((index) => labels[index]),
    tickangle: 0,
    range: [-0.5, Math.max(labels.length, 8) - 0.5],
  };
  return [
    [createTrace("pass", ""), createTrace("reject", "/"), createTrace("uninspected", ".")],
    { barmode: "stack", xaxis, yaxis: { tickformat: ",~r" } },
  ];
}

/** @param {[name: string, count: number][]} counts @param {number} totalCount */
export function createDistribution(counts, totalCount = counts.reduce((sum, [, count]) => sum + count, 0)) {
  const rows = counts.map(([name, count]) => [
    h("span", name),
    h("progress", { value: count / totalCount }),
    h("b", formatNumber(count)),
    h("small", formatPercent(count / totalCount)),
  ]);
  return rows.length ? h(".distribution", rows) : createEmptyState(t("common.no_entries"));
}
