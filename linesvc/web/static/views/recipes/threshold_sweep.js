// Error rates of a model version as a function of the threshold, with controls that select a new one.

import { hasWriteAccess } from "../../api/session.js";
import { formatDecimal, formatNumber, formatPercent, formatScore } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { createForm } from "../../ui/actions.js";
import { createChart, createPercentTicks, getThemeColour } from "../../ui/charts.js";
import { createCard, createHint, createMetric } from "../../ui/components.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";
import { createField, createNumberInput } from "../../ui/inputs.js";

const STEP_COUNT = 400;

/** @typedef {Schemas["ScoreDistributions"]} Scores */

/** @param {number[]} scores @param {number} threshold */
const countAbove = (scores, threshold) =>
  scores.reduce((count, score) => count + Number(score > threshold), 0);
/** @param {number[]} scores @param {number} threshold */
const countAtOrBelow = (scores, threshold) => scores.length - countAbove(scores, threshold);

/** Covers every score. The steps are finest at `threshold`, which is one of them. @param {number} threshold @param {number[]} scores */
function computeThresholdSteps(threshold, scores) {
  const scale = Math.abs(threshold) / 4 || 1;
  const getPosition = (/** @type {number} */ score) => Math.asinh((score - threshold) / scale);
  const start = getPosition(scores.reduce((a, b) => Math.min(a, b), threshold - scale) - scale / 4);
  const end = getPosition(scores.reduce((a, b) => Math.max(a, b), threshold + scale) + scale / 4);
  const stepSize = (end - start) / STEP_COUNT;
  const currentIndex = Math.round(-start / stepSize);
  return Array.from({ length: STEP_COUNT + 1 }, (_, index) =>
    index === currentIndex
      ? threshold
      : Number((threshold + scale * Math.sinh((index - currentIndex) * stepSize)).toPrecision(4)),
  );
}

/**
 * Returns a function that updates one card. New scores do not change the selected threshold.
 * @param {AbortSignal} signal
 * @param {(threshold: number) => unknown} onApply
 */
export function createThresholdRenderer(signal, onApply) {
  const title = t("threshold.title");
  const drawChart = createChart(title, signal);
  const chartContainer = h(".threshold-sweep");
  const marker = h(".threshold-marker");
  const plotArea = h(".plot-area", marker);
  const metricGrid = h(".metrics.compact");
  const slider = h("input", {
    type: "range",
    min: "0",
    max: `${STEP_COUNT}`,
    ariaLabel: t("threshold.name"),
  });
  /** @type {number | null} */
  let selectedThreshold = null;
  let renderSelection = () => {};
  const selectThreshold = (/** @type {number | null} */ threshold) => (
    (selectedThreshold = threshold),
    renderSelection()
  );
  const numberInput = createNumberInput(null, selectThreshold, { required: true });
  const form = createForm(
    createField(t("threshold.new"), numberInput),
    t("threshold.apply"),
    () => selectedThreshold && onApply(selectedThreshold),
  );
  const hint = createHint(t("threshold.scope"));
  const card = createCard(
    title,
    metricGrid,
    chartContainer,
    slider,
    h(".action-bar", hint, h(".spacer"), hasWriteAccess() && form),
  );

  return memoizeRender((/** @type {number} */ currentThreshold, /** @type {Scores} */ scores) => {
    const steps = computeThresholdSteps(currentThreshold, [...scores.good, ...scores.bad, ...scores.line]);
    setChildren(chartContainer, drawChart(createTraces(steps, scores), createLayout(steps)), plotArea);
    renderSelection = () => {
      const threshold = selectedThreshold ?? currentThreshold;
      const index = Math.max(
        0,
        steps.findLastIndex((step) => step <= threshold),
      );
      slider.value = `${index}`;
      marker.style.left = `${(100 * index) / STEP_COUNT}%`;
      setChildren(metricGrid, createThresholdMetrics(threshold, currentThreshold, scores));
    };
    slider.oninput = () => {
      numberInput.value = formatDecimal(steps[slider.valueAsNumber]);
      numberInput.setCustomValidity("");
      selectThreshold(steps[slider.valueAsNumber]);
    };
    renderSelection();
    return card;
  });
}

/** @param {number[]} steps @param {Scores} scores */
function createTraces(steps, scores) {
  const series = [
    {
      name: t("version.escapes"),
      values: scores.bad,
      countParts: countAtOrBelow,
      colour: "reject",
      dash: "solid",
    },
    {
      name: t("version.false_rejects"),
      values: scores.good,
      countParts: countAbove,
      colour: "uninspected",
      dash: "dash",
    },
    { name: t("threshold.line"), values: scores.line, countParts: countAbove, colour: "accent", dash: "dot" },
  ];
  return series
    .filter(({ values }) => values.length)
    .map(({ name, values, countParts, colour, dash }) => ({
      name,
      y: steps.map((threshold) => countParts(values, threshold) / values.length),
      hoverinfo: "skip",
      line: { color: getThemeColour(colour), dash, shape: "hv" },
    }));
}

/** @param {number[]} steps */
function createLayout(steps) {
  const tickvals = [0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95].map((fraction) =>
    Math.round(fraction * STEP_COUNT),
  );
  return {
    showlegend: true,
    margin: { l: 52, r: 12, t: 32, b: 24 }, // equal to the inset of .plot-area
    xaxis: {
      range: [0, STEP_COUNT],
      automargin: false,
      tickvals,
      ticktext: tickvals.map((index) => formatScore(steps[index])),
    },
    yaxis: { ...createPercentTicks(), range: [-0.03, 1.03], automargin: false },
  };
}

/** @param {number} threshold @param {number} currentThreshold @param {Scores} scores */
function createThresholdMetrics(threshold, currentThreshold, { good, bad, line }) {
  const formatTotal = (/** @type {number[]} */ { length: count }) => t("part.of_count", { count });
  return [
    createMetric(
      t("threshold.name"),
      formatScore(threshold),
      t("threshold.current", { threshold: formatScore(currentThreshold) }),
    ),
    createMetric(t("version.escapes"), formatNumber(countAtOrBelow(bad, threshold)), formatTotal(bad)),
    createMetric(t("version.false_rejects"), formatNumber(countAbove(good, threshold)), formatTotal(good)),
    createMetric(
      t("threshold.line"),
      formatPercent(countAbove(line, threshold) / line.length),
      formatTotal(line),
    ),
  ];
}
