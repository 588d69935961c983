// What a model can see: the smallest planted defects that it rejected during training.

import { callApi, ignorePermanentError } from "../../api/client.js";
import { formatNumber, formatPercent } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { formatKind } from "../../i18n/verdicts.js";
import { createCard, createHint, createMetric } from "../../ui/components.js";
import { h, setChildren } from "../../ui/dom.js";

/** @param {number} number @param {number} version */
export const fetchVersion = (number, version) =>
  callApi("get", "/api/recipes/{number}/versions/{version}", { path: { number, version } });

/** The model is loaded once, since a version never changes. @param {View} view @param {number} number @param {number} version */
export function createDetectionLimitCard(view, number, version) {
  const content = h("div", h(".spinner"));
  loadModelSummary(view, number, version).then((model) => setChildren(content, createDetectionLimits(model)));
  return createCard(t("limits.title"), content);
}

/** Resolves to null for a model that cannot be loaded. @param {View} view @param {number} number @param {number} version */
export const loadModelSummary = (view, number, version) =>
  view.loadData(() =>
    callApi("get", "/api/recipes/{number}/versions/{version}/model", { path: { number, version } }).catch(
      ignorePermanentError,
    ),
  );

/** @param {Schemas["ModelSummary"] | null} model */
function createDetectionLimits(model) {
  if (!model?.detection_limits.length) return createHint(t("limits.unknown"));
  const metrics = model.detection_limits.map(
    ({ kind, size_px: sizePx, size_mm: sizeMm, contrast, detected: isDetected }) => {
      const size = sizeMm ? [formatNumber(sizeMm, 1), h("em", "mm")] : [formatNumber(sizePx), h("em", "px")];
      const detail = [
        contrast && t("limits.contrast", { contrast: formatPercent(contrast, 0) }),
        !isDetected && t("limits.missed"),
      ];
      const metric = createMetric(formatKind(kind), size, detail.filter(Boolean).join(" · "));
      metric.classList.toggle("regression", !isDetected);
      return metric;
    },
  );
  return h(".stack", h(".metrics.compact", metrics), createHint(t("limits.method")));
}
