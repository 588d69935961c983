// Verdicts, defects and labels as text.

import { formatLength } from "./format.js";
import { findMessage, t } from "./messages.js";

/** A kind that a user has named stays as it was typed. @param {string} kind */
export const formatKind = (kind) => findMessage("kind", kind.replaceAll(" ", "_")) ?? kind;

/** @param {string} grade */
export const formatGrade = (grade) => t("label.grade", { grade });

/** @param {{ kind?: string | null, grade?: string | null }} label */
export const formatLabel = ({ kind, grade }) =>
  [kind && formatKind(kind), grade && formatGrade(grade)].filter(Boolean).join(", ");

/** Returns null for a part that has no label and was not left out. @param {Capture} capture */
export const formatCaptureLabel = ({ label, excluded }) =>
  excluded ? t("label.excluded") : label && formatLabel(label);

/** @param {{ verdict: Verdict | null }} capture */
export const formatCaptureName = ({ verdict }) =>
  verdict ? t("part.name", { part: verdict.part }) : t("part.imported");

/** @param {Schemas["Defect"]} defect */
export const formatDefect = ({ kind, length_mm }) =>
  length_mm ? `${formatKind(kind)}, ${formatLength(length_mm)}` : formatKind(kind);

/** Returns why the part has its verdict, or else its class. @param {Schemas["InspectionResult"]} result */
export function summarizeVerdict({ verdict, defects, reason, reason_code: code, quality, grade }) {
  if (verdict === "reject" && defects.length && (!code || code === "defect")) return formatDefect(defects[0]);
  if (code) return t(`reason.${code}`);
  return reason ?? [quality, grade && formatGrade(grade)].filter(Boolean).join(", ");
}

/** @param {number} face */
export const formatFace = (face) => `${t("field.face")} ${face}`;
