// Step 2 of the wizard: collect good parts, leave out any that is not good, and give each its grade.

import { callApi } from "../../api/client.js";
import { formatNumber } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { formatCaptureName, formatGrade } from "../../i18n/verdicts.js";
import { createLazyImage } from "../../images/thumbnails.js";
import { createActionButton, queueAction } from "../../ui/actions.js";
import { createCard, createEmptyState, createNotice } from "../../ui/components.js";
import { h, memoizeItems, memoizeRender, setChildren } from "../../ui/dom.js";
import { createSelect } from "../../ui/inputs.js";
import { navigateTo } from "../../ui/navigation.js";
import { fetchCapture } from "../review/session.js";
import { startTraining } from "../shared/job_panel.js";
import { fetchRecipe } from "../shared/recipe_selector.js";

const MAX_PENDING_COUNT = 100;
const SAVE_BATCH_SIZE = 5;
const POLL_INTERVAL_MS = 1000;

/** A pending part is ticked, but not in the training set yet. @param {Capture} capture */
const isPending = ({ label, excluded }) => !label && !excluded;

/** @param {View} view @param {Recipe} recipe */
export function createCollectionStep(view, { number, task, grades }) {
  const path = { number };
  const isGraded = task === "grades" || task === "both";
  /** @type {Map<string, Capture>} It only grows, so that no part moves under a finger or is trained unseen. */
  const capturesByKey = new Map();
  /** @type {Schemas["TeachingStatus"] | undefined} */
  let progress;
  let savedCount = 0;
  const getPendingCaptures = () => [...capturesByKey.values()].filter(isPending);

  const countLabel = h("strong.count");
  const progressBar = h("progress");
  const pendingControls = h(".contents");
  const faceNotice = h(".contents");
  const grid = h(".grid.small");
  const teachButton = Object.assign(createActionButton(".primary", teachProduct, t("product.teach")), {
    disabled: true,
  });
  const renderThumbnails = memoizeItems(createPartThumbnail);
  const renderPendingControls = memoizeRender(createPendingControls);

  /** @param {Capture} capture */
  function storeCapture(capture) {
    const knownCapture = capturesByKey.get(capture.key);
    const isAccepted = knownCapture
      ? capture.revision >= knownCapture.revision
      : !isPending(capture) || getPendingCaptures().length < MAX_PENDING_COUNT;
    if (isAccepted && capture.why !== null) capturesByKey.set(capture.key, capture);
  }

  /** @param {Capture} capture @param {string | null} kind @param {string | null} [grade] */
  async function saveLabel({ key, revision }, kind, grade) {
    storeCapture(
      await callApi("put", "/api/captures/{key}/label", {
        path: { key },
        body: { kind, grade, revision, teaching: true },
      }),
    );
    renderParts();
  }

  /** @param {string} grade */
  async function gradePendingParts(grade) {
    for (const capture of getPendingCaptures()) await saveLabel(capture, "good", grade);
  }

  async function keepPendingParts() {
    const keys = getPendingCaptures().map(({ key }) => key);
    for (let offset = 0; offset < keys.length; offset += SAVE_BATCH_SIZE) {
      const batchKeys = keys.slice(offset, offset + SAVE_BATCH_SIZE);
      await callApi("post", "/api/recipes/{number}/teaching", { path, body: { keys: batchKeys } });
      (await Promise.all(batchKeys.map(fetchCapture))).forEach(storeCapture);
      renderParts();
    }
  }

  async function teachProduct() {
    if (!isGraded) await keepPendingParts();
    await startTraining({ recipe: number });
    navigateTo("product", { recipe: number, step: "check" });
  }

  /** @param {Capture} capture */
  function createPartThumbnail(capture) {
    const { key, revision, label, excluded: isExcluded } = capture;
    const includePart = async () => {
      if (!isGraded) return saveLabel(capture, "good");
      storeCapture(await callApi("post", "/api/captures/{key}/undo", { path: { key }, body: { revision } }));
    };
    // The box changes when the server has stored the change. Quick taps on several parts are queued.
    const onclick = (/** @type {Event} */ event) => {
      event.preventDefault();
      queueAction(isExcluded ? includePart : () => saveLabel(capture, null));
    };
    const checkbox = h("input", {
      type: "checkbox",
      checked: !isExcluded && (label?.kind ?? "good") === "good",
      onclick,
    });
    const thumbnail = h(
      `label.thumbnail${isExcluded ? ".excluded" : ""}`,
      createLazyImage({ key }),
      h(".caption", checkbox, isExcluded ? t("label.excluded") : formatCaptureName(capture)),
    );
    if (!isGraded) return thumbnail;
    /** @type {[string | null, string][]} */
    const options = grades.map((grade) => [grade, formatGrade(grade)]);
    const select = createSelect(
      [...(label?.grade ? [] : [/** @type {[null, string]} */ ([null, "–"])]), ...options],
      label?.grade ?? null,
      (grade) => {
        select.value = label?.grade ?? "";
        queueAction(() => saveLabel(capture, "good", grade));
      },
    );
    return h(".graded-part", thumbnail, Object.assign(select, { ariaLabel: t("field.grade") }));
  }

  /** @param {boolean} hasPendingParts @param {boolean} isFull */
  function createPendingControls(hasPendingParts, isFull) {
    const fullNotice = isFull && createNotice("info", t("product.full"));
    if (!isGraded)
      return isFull && h(".row", fullNotice, createActionButton("", keepPendingParts, t("product.keep")));
    const buttons = grades.map((grade) =>
      Object.assign(
        createActionButton("", () => gradePendingParts(grade), formatGrade(grade)),
        { disabled: !hasPendingParts },
      ),
    );
    return [h(".action-bar", h("span", t("product.assign_grade")), buttons), fullNotice];
  }

  function renderParts() {
    if (!progress) return;
    const { min_parts: minimum, grades: gradeCounts, min_grade_parts: minGradeCount } = progress;
    const pendingCount = getPendingCaptures().length;
    const count = savedCount + (isGraded ? 0 : pendingCount);
    const details = [
      count < minimum && t("product.minimum", { count: minimum }),
      ...(isGraded
        ? gradeCounts.map(
            ({ name, parts }) => `${name}: ${formatNumber(parts)} / ${formatNumber(minGradeCount)}`,
          )
        : []),
    ];
    setChildren(
      countLabel,
      t("product.good_count", { count }),
      h("small.detail", details.filter(Boolean).join(" · ")),
    );
    progressBar.value = Math.min(
      1,
      count / Math.max(minimum, isGraded ? gradeCounts.length * minGradeCount : 0, 1),
    );
    teachButton.disabled = !progress.ready || count < minimum;
    setChildren(pendingControls, renderPendingControls(pendingCount > 0, pendingCount >= MAX_PENDING_COUNT));
    setChildren(
      grid,
      capturesByKey.size
        ? renderThumbnails([...capturesByKey.values()])
        : createEmptyState(t("product.waiting")),
    );
  }

  view.followData(
    () =>
      Promise.all([
        fetchRecipe(number),
        callApi("get", "/api/recipes/{number}/teaching", { path }),
        callApi("get", "/api/recipes/{number}/images", { path, query: { limit: MAX_PENDING_COUNT } }),
      ]),
    ([{ labels }, newProgress, captures]) => {
      savedCount = labels.teaching + labels.good;
      progress = newProgress;
      captures.toReversed().forEach(storeCapture);
      renderParts();
    },
    POLL_INTERVAL_MS,
  );
  if (task !== "grades")
    view.followData(
      () => callApi("get", "/api/recipes/{number}/teaching/faces", { path }),
      (coverage) => setChildren(faceNotice, createFaceNotice(coverage)),
      POLL_INTERVAL_MS,
    );
  const instruction = isGraded ? t("product.instruction_grades") : t("product.instruction");
  return createCard(
    null,
    h("p", instruction),
    h(".row", countLabel, progressBar, teachButton),
    faceNotice,
    pendingControls,
    grid,
  );
}

/** @param {Schemas["FaceCoverage"]} coverage */
function createFaceNotice({
  faces: count,
  single: singleCount,
  repeating: isRepeating,
  complete: isComplete,
}) {
  if (!isRepeating) return null;
  return isComplete
    ? createNotice("success", t("faces.enough", { count }))
    : createNotice("warning", t("faces.more", { count, single: singleCount }));
}
