// The panel of Review: the part's verdict and label, and the buttons that label it.

import { formatDateTime, formatScore } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import {
  formatCaptureLabel,
  formatGrade,
  formatKind,
  formatLabel,
  summarizeVerdict,
} from "../../i18n/verdicts.js";
import { createActionButton, createButton } from "../../ui/actions.js";
import {
  createBadge,
  createDetailedText,
  createHint,
  createNotice,
  createTable,
} from "../../ui/components.js";
import { createCloseButton, showDialog, showFormDialog } from "../../ui/dialogs.js";
import { h } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { createField, createNameInput } from "../../ui/inputs.js";
import { getViewUrl } from "../../ui/navigation.js";
import { createVerdictFields } from "../shared/verdict_fields.js";
import { hasSeveralViews } from "./capture_editor.js";

const GRADE_SHORTCUTS = "qwerty";
const KIND_SHORTCUTS = "1234567890";
const RETENTION_REASONS = /** @type {const} */ ([
  "sample",
  "marginal",
  "reject",
  "uninspected",
  "recent",
  "teaching",
]);

/** @typedef {(kind: string | null, grade?: string) => Promise<void>} SaveLabel */

/** The view's key handler presses the button that has the shortcut. @param {HTMLButtonElement} button @param {string | undefined} key */
export function addShortcut(button, key) {
  if (!key) return button;
  button.ariaKeyShortcuts = key;
  button.append(h("kbd", { ariaHidden: "true" }, key.toUpperCase()));
  return button;
}

/** @param {Capture} capture */
export function createCaptureSummary(capture) {
  const { verdict, locked: isHoldout, history, labelled_by: name } = capture;
  const retentionReason = RETENTION_REASONS.find((reason) => reason === capture.why);
  const labelText = formatCaptureLabel(capture);
  const holdoutMarker =
    isHoldout && h("span", { title: t("review.holdout") }, createIcon("lock"), " ", t("review.locked"));
  return [
    h("h2", t(retentionReason ? `retention.${retentionReason}` : "retention.reviewed"), holdoutMarker),
    verdict && [
      h(
        ".verdict",
        createBadge(verdict.verdict),
        h(
          "div",
          createDetailedText(
            summarizeVerdict(verdict),
            verdict.reason_code === "defect" ? null : verdict.reason,
          ),
        ),
      ),
      createVerdictFields(verdict),
      hasSeveralViews(capture) && [h("h3", t("review.views")), verdict.views?.map(createViewLink)],
    ],
    history.length > 0 &&
      createButton(
        `.current-label${capture.label ? ".success" : ""}`,
        () => showHistoryDialog(history),
        h("span", labelText ? [h("b", labelText), ` · ${name}`] : t("label.none")),
        h("small", t("label.history")),
      ),
  ];
}

/** @param {Schemas["ViewSummary"]} view */
const createViewLink = ({ key, name, verdict, score, threshold }) =>
  h(
    "a.button.view-link",
    { href: getViewUrl("review", { key }) },
    h("b", name),
    h("small", `${formatScore(score)} / ${formatScore(threshold)}`),
    createBadge(verdict),
  );

/** @param {Capture["history"]} history */
function showHistoryDialog(history) {
  const rows = history
    .toReversed()
    .map((entry) => [
      formatDateTime(entry.time),
      entry.by,
      entry.undo ? t("review.undo") : formatLabel(entry) || t("label.excluded"),
    ]);
  const table = createTable([t("field.time"), t("field.user"), t("field.label")], rows);
  showDialog(t("label.history"), table, h(".actions", createCloseButton(t("common.close"))));
}

/** @param {string[]} kinds @param {string[]} grades @param {HTMLElement} boxControl @param {SaveLabel} saveLabel */
export function createLabelButtons(kinds, grades, boxControl, saveLabel) {
  const saveGrade = (/** @type {string} */ grade) => saveLabel("good", grade);
  const gradeButtons = grades.map((grade, index) =>
    addShortcut(
      createActionButton("", () => saveGrade(grade), h("span", formatGrade(grade))),
      GRADE_SHORTCUTS[index],
    ),
  );
  const kindButtons = kinds.map((kind, index) =>
    addShortcut(
      createActionButton("", () => saveLabel(kind), h("span", formatKind(kind))),
      KIND_SHORTCUTS[index],
    ),
  );
  /** @param {string} title @param {(name: string) => unknown} onSubmit */
  const createNameButton = (title, onSubmit) =>
    createButton(".secondary", () => showNameDialog(title, onSubmit), h("span", `${title}…`));
  return [
    addShortcut(
      createActionButton(".full-width.good", () => saveLabel("good"), createIcon("pass"), formatKind("good")),
      "g",
    ),
    gradeButtons,
    boxControl,
    kindButtons,
    createNameButton(t("review.other_kind"), saveLabel),
    createNameButton(t("review.other_grade"), saveGrade),
  ];
}

/** @param {string} title @param {(name: string) => unknown} onSubmit */
function showNameDialog(title, onSubmit) {
  const nameInput = createNameInput();
  showFormDialog(title, createField(t("common.name"), nameInput), t("review.label_part"), () =>
    onSubmit(nameInput.value),
  );
}

/** @param {import("./capture_editor.js").CaptureEditor} editor @param {boolean} hasMarks */
export function createBoxControl(editor, hasMarks) {
  const { boxes, isComplete } = editor.drawing;
  if (boxes.length) {
    const onchange = () => editor.updateDrawing({ isComplete: !isComplete });
    const checkbox = h("input", { type: "checkbox", checked: isComplete, ariaKeyShortcuts: "c", onchange });
    return h("label.option", checkbox, h("b", t("review.complete")), h("kbd", { ariaHidden: "true" }, "C"));
  }
  if (!hasMarks) return createHint(t("review.draw_hint"));
  return addShortcut(
    createButton(".secondary", () => editor.copyMarksToBoxes(), t("review.copy_marks")),
    "a",
  );
}

/** @param {() => void} discardDraft */
export const createDraftNotice = (discardDraft) =>
  h(
    ".row",
    createNotice("warning", t("review.unsaved")),
    createButton("", discardDraft, t("common.discard")),
  );
