// Controls of the Live view: starting a lot, and the shift check with reference tiles.

import { callApi } from "../../api/client.js";
import { hasWriteAccess } from "../../api/session.js";
import { formatNumber, formatShortTime } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { createThumbnailLink } from "../../images/thumbnails.js";
import { createActionButton, createButton } from "../../ui/actions.js";
import { createHint, createMetric, createNotice } from "../../ui/components.js";
import { createCloseButton, showDialog, showFormDialog } from "../../ui/dialogs.js";
import { h, memoizeItems, memoizeRender, setChildren } from "../../ui/dom.js";
import { MAX_NAME_LENGTH, createField } from "../../ui/inputs.js";

const CHECK_POLL_INTERVAL_MS = 500;

/** @typedef {Schemas["ShiftCheck"]} ShiftCheck */

const fetchCheck = () => callApi("get", "/api/line/check");
/** @param {ShiftCheck | null} check */
const isCheckOpen = (check) => check?.step === "good" || check?.step === "bad";

/** @param {View} view */
export function createShiftControls(view) {
  let currentLot = "";
  const setLot = (/** @type {string} */ lot) => (currentLot = lot);
  if (!hasWriteAccess()) return { element: null, setLot };
  const checkButton = createButton("", () => showCheckDialog(view), t("check.title"));
  view.followData(fetchCheck, (check) => {
    checkButton.classList.toggle("attention", isCheckOpen(check));
    setChildren(checkButton, isCheckOpen(check) ? t("check.continue") : t("check.title"));
  });
  const lotButton = createButton("", () => showLotDialog(() => currentLot), t("lot.new"));
  return { element: h(".shift-controls", lotButton, checkButton), setLot };
}

/** @param {() => string} getCurrentLot */
function showLotDialog(getCurrentLot) {
  let expected = getCurrentLot();
  const nameInput = h("input", { maxLength: MAX_NAME_LENGTH });
  const fields = [createField(t("field.lot"), nameInput), createHint(t("lot.effect"))];
  showFormDialog(t("lot.new"), fields, t("lot.start"), async () => {
    try {
      await callApi("put", "/api/line/lot", { body: { name: nameInput.value, expected } });
    } finally {
      expected = getCurrentLot(); // The error has shown the conflict, so a second attempt is deliberate.
    }
  });
}

/** @param {View} view */
function showCheckDialog(view) {
  const body = h(".stack");
  const controller = new AbortController();
  showDialog(t("check.title"), body).addEventListener("close", () => controller.abort());
  /** @type {ShiftCheck["id"] | undefined} The check that this dialog has seen open, and shows to its end. */
  let checkId;
  const startCheck = async () => (checkId = (await callApi("post", "/api/line/check")).id);
  const introduction = [
    h("p", t("check.introduction")),
    h(".actions", createCloseButton(), createActionButton(".primary", startCheck, t("common.start"))),
  ];
  const renderActions = memoizeRender(createCheckActions);
  const renderWrongParts = memoizeItems((/** @type {string} */ key) =>
    createThumbnailLink({ key }, t("check.wrong")),
  );
  const wrongPartGrid = h(".grid.small");

  /** @param {ShiftCheck | null} check */
  function renderCheck(check) {
    if (isCheckOpen(check)) checkId = check?.id;
    if (!check || check.id !== checkId) return setChildren(body, introduction);
    setChildren(
      body,
      describeCheckStep(check),
      check.line_changed && createNotice("warning", t("check.line_changed")),
      h(
        ".metrics.compact",
        createCheckMetric(t("check.good_passed"), check.good),
        createCheckMetric(t("check.bad_rejected"), check.bad),
      ),
      check.wrong.length > 0 && setChildren(wrongPartGrid, renderWrongParts(check.wrong)),
      createHint(`${check.by} · ${formatShortTime(check.started)}`),
      renderActions(check.id, check.step),
    );
  }

  view.followData(
    fetchCheck,
    renderCheck,
    CHECK_POLL_INTERVAL_MS,
    AbortSignal.any([view.signal, controller.signal]),
  );
}

/** @param {string} label @param {ShiftCheck["good"]} counts */
const createCheckMetric = (label, { correct, parts }) =>
  createMetric(label, `${formatNumber(correct)} / ${formatNumber(parts)}`);

/** @param {ShiftCheck} check */
function describeCheckStep({ step, passed }) {
  if (step === "good") return h("p.lead", t("check.run_good"));
  if (step === "bad") return h("p.lead", t("check.run_bad"));
  if (step !== "finished") return createNotice("warning", t("check.cancelled"));
  return passed ? createNotice("success", t("check.passed")) : createNotice("error", t("check.failed"));
}

/** @param {ShiftCheck["id"]} id @param {ShiftCheck["step"]} currentStep */
function createCheckActions(id, currentStep) {
  if (currentStep !== "good" && currentStep !== "bad")
    return h(".actions", createCloseButton(t("common.close")));
  /** @param {string} classSelector @param {"bad" | "finished" | "cancelled"} step @param {string} label */
  const createStepButton = (classSelector, step, label) =>
    createActionButton(classSelector, () => callApi("put", "/api/line/check", { body: { id, step } }), label);
  return h(
    ".actions",
    createStepButton("", "cancelled", t("check.cancel")),
    h(".spacer"),
    // In different positions, so that a double tap on one cannot press the other.
    currentStep === "good"
      ? [
          createStepButton(".primary", "bad", t("common.next")),
          h("button", { disabled: true }, t("common.finish")),
        ]
      : createStepButton(".primary", "finished", t("common.finish")),
  );
}
