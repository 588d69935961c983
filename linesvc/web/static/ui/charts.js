// Plotly charts in the page's theme. The library is large, so it is loaded with the first chart.

import { RETRY_INTERVAL_MS, sleep } from "../api/polling.js";
import { formatNumber, formatPercent } from "../i18n/format.js";
import { h } from "./dom.js";

/** @type {Promise<unknown> | undefined} */
let plotlyPromise;

/** @param {string} name */
export const getThemeColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Plotly interprets a subset of HTML in labels. @param {string} text */
export const escapeHtml = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** @returns {Promise<unknown>} */
const loadPlotly = () =>
  new Promise((onload, onerror) =>
    document.head.append(h("script", { src: "plotly.js", onload, onerror })),
  ).catch(() => sleep(RETRY_INTERVAL_MS).then(loadPlotly));

/**
 * Returns a function that draws into one element, and returns that element.
 * @param {string} description
 * @param {AbortSignal} signal
 */
export function createChart(description, signal) {
  const element = h(".chart", { role: "img", ariaLabel: description });
  signal.addEventListener("abort", () => element.hasChildNodes() && Plotly.purge(element));
  /** @param {object[]} traces @param {Record<string, unknown> & { xaxis?: object, yaxis?: object }} layout */
  return (traces, { xaxis, yaxis, ...layout }) => {
    const lineColour = getThemeColour("border");
    const axisDefaults = {
      gridcolor: lineColour,
      linecolor: lineColour,
      zeroline: false,
      automargin: true,
      fixedrange: true,
    };
    const [groupSeparator, decimalSeparator] = formatNumber(10000.5, 1).replace(/\d/g, "");
    const theme = {
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: {
        color: getThemeColour("text-muted"),
        family: getComputedStyle(document.body).fontFamily,
        size: 14,
      },
      separators: decimalSeparator + groupSeparator,
      margin: { l: 8, r: 8, t: 8, b: 8 },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
      xaxis: { ...axisDefaults, showgrid: false, ...xaxis },
      yaxis: { ...axisDefaults, ...yaxis },
    };
    (plotlyPromise ??= loadPlotly()).then(async () => {
      await new Promise(requestAnimationFrame);
      if (!signal.aborted)
        await Plotly.react(
          element,
          traces,
          { ...theme, ...layout },
          { displayModeBar: false, responsive: true },
        );
    });
    return element;
  };
}

/** Plotly's own percent format ignores the locale. */
export function createPercentTicks() {
  const tickvals = [0, 0.25, 0.5, 0.75, 1];
  return { tickvals, ticktext: tickvals.map((fraction) => formatPercent(fraction, 0)) };
}
