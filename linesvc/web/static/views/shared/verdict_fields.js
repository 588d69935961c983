// The measurements of one part, shared by the Live and Review views.

import { formatLength, formatNumber, formatScore, formatTime } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { h } from "../../ui/dom.js";

/** @param {Verdict} verdict */
export function createVerdictFields(verdict) {
  const { score, threshold, grade, dimensions } = verdict;
  /** @type {[string, Child][]} */
  const fields = [
    [t("field.part"), verdict.part],
    [t("field.view"), verdict.view],
    [t("field.plc_id"), verdict.plc_id],
    [t("field.time"), formatTime(verdict.time)],
    [t("field.score"), score == null ? null : `${formatScore(score)} / ${formatScore(threshold)}`],
    [t("field.face"), verdict.face],
    [t("field.quality"), verdict.quality],
    [
      t("field.size"),
      dimensions && `${formatNumber(dimensions.length_mm, 1)} × ${formatLength(dimensions.width_mm)}`,
    ],
    [t("field.calibre"), verdict.calibre],
    [t("field.grade"), grade && `${grade}${verdict.unsure ? " ?" : ""}`],
    [t("field.shade"), verdict.shade || null],
    [t("field.lane"), verdict.lane],
  ];
  const presentFields = fields.filter(([, value]) => value != null);
  return h(
    ".verdict-fields",
    presentFields.map(([name, value]) => h("span", h("small", name), value)),
  );
}
