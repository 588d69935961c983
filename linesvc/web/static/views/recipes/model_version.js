// One model version: its comparison with the live version, and its promotion.

import { hasWriteAccess, isEngineer } from "../../api/session.js";
import { formatNumber, formatPercent, formatScore } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { formatLabel } from "../../i18n/verdicts.js";
import { createThumbnailLink } from "../../images/thumbnails.js";
import { createActionButton, createButton } from "../../ui/actions.js";
import { createBadge, createCard, createHint, createMetric, createNotice } from "../../ui/components.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { createLiveVersionPill, createRefusalNotice, showPromotionDialog } from "../shared/activation.js";
import { createDetectionLimitCard, fetchVersion } from "../shared/detection_limits.js";
import { createThresholdRenderer } from "./threshold_sweep.js";

/**
 * @typedef {Schemas["VersionDetails"]} Version
 * @typedef {(options: { source: number, threshold?: number }) => Promise<void>} CreateVersion
 */

/**
 * Returns a function that selects the version which `container` shows, and follows.
 * @param {View} view @param {HTMLElement} container @param {CreateVersion} createVersion
 */
export function createVersionPresenter(view, container, createVersion) {
  let controller = new AbortController();
  let selectedNumber = 0;
  /** @type {Recipe} */
  let currentRecipe;
  /** @type {(() => void) | undefined} */
  let renderCards;

  /** @param {number} source */
  function followVersion(source) {
    controller.abort();
    controller = new AbortController();
    renderCards = undefined;
    const signal = AbortSignal.any([view.signal, controller.signal]);
    const renderSummary = memoizeRender(
      (/** @type {Recipe} */ recipe, /** @type {Omit<Version, "scores">} */ version) =>
        createVersionCard(recipe, version, () => createVersion({ source })),
    );
    const limitCard = createDetectionLimitCard(view, currentRecipe.number, source);
    const renderThresholdCard = createThresholdRenderer(signal, (threshold) =>
      createVersion({ source, threshold }),
    );
    view.followData(
      () => fetchVersion(currentRecipe.number, source),
      ({ scores, ...version }) => {
        const thresholdCards = version.threshold != null && [
          limitCard,
          renderThresholdCard(version.threshold, scores),
        ];
        renderCards = () => setChildren(container, renderSummary(currentRecipe, version), thresholdCards);
        renderCards();
      },
      undefined,
      signal,
    );
  }

  return (/** @type {Recipe} */ recipe, /** @type {number} */ versionNumber) => {
    currentRecipe = recipe;
    if (versionNumber !== selectedNumber) followVersion((selectedNumber = versionNumber));
    renderCards?.();
  };
}

/** @param {Recipe} recipe @param {Omit<Version, "scores">} details @param {() => unknown} compareAgain */
function createVersionCard(recipe, details, compareAgain) {
  const { number: version, trial: comparison, refused: refusal } = details;
  const baseline = comparison?.against !== version && comparison?.against;
  const title = baseline ? t("version.comparison", { version, baseline }) : t("version.name", { version });
  const isLive = recipe.live === version;
  const factor = details.threshold_factor;
  return createCard(
    [title, isLive && createLiveVersionPill(recipe)],
    refusal && !isLive && createRefusalNotice(details.refused_code, refusal),
    !isLive && createPromotionControls(recipe, details, compareAgain),
    comparison && baseline && createComparisonSummary(comparison),
    factor &&
      factor !== 1 &&
      createNotice("info", t("version.factor", { percent: formatPercent(factor, 0) })),
    createTrainingNotes([`${details.note} (${details.model})`, ...(comparison?.notes ?? [])]),
  );
}

/** @param {string[]} notes */
export const createTrainingNotes = (notes) =>
  h("details", h("summary", t("version.notes")), h(".stack", { lang: "en" }, notes.map(createHint)));

/** @param {Recipe} recipe @param {Omit<Version, "scores">} details @param {() => unknown} compareAgain */
function createPromotionControls(recipe, { number: version, blocker_details: blockers }, compareAgain) {
  if (!blockers.length) {
    const promoteButton = createButton(
      ".primary",
      () => showPromotionDialog(recipe, version),
      t("promotion.button", { version }),
    );
    return h(".row", createNotice("success", t("promotion.allowed")), hasWriteAccess() && promoteButton);
  }
  const createBlockerNotice = () =>
    createNotice(
      "warning",
      h("b", t("promotion.blocked")),
      h(
        "ul",
        blockers.map(({ code, params }) => h("li", t(`blocker.${code}`, params))),
      ),
    );
  return [
    createBlockerNotice(),
    hasWriteAccess() &&
      h(
        ".actions",
        createActionButton("", compareAgain, t("promotion.compare")),
        isEngineer() &&
          createButton(
            ".danger",
            () => showPromotionDialog(recipe, version, createBlockerNotice()),
            t("promotion.override"),
          ),
      ),
  ];
}

/** @param {Schemas["ComparisonSummary"]} comparison */
function createComparisonSummary({
  mistakes: errorCounts,
  locked: holdoutCounts,
  changes,
  live_threshold: liveThreshold,
}) {
  /** @param {string} label @param {Schemas["ErrorCounts"]} counts @param {number} count */
  const createErrorMetric = (label, counts, count) =>
    count > 0 && createMetric(label, `${counts.live} → ${counts.new}`, t("version.of_locked", { count }));
  const gradeErrors = errorCounts["wrong grade"];
  const regressionsFirst = changes.toSorted((a, b) => Number(Boolean(b.now)) - Number(Boolean(a.now)));
  return [
    h(
      ".metrics.compact",
      createErrorMetric(t("version.escapes"), errorCounts.escape, holdoutCounts.bad),
      createErrorMetric(t("version.false_rejects"), errorCounts["false reject"], holdoutCounts.good),
      gradeErrors.live + gradeErrors.new > 0 &&
        createErrorMetric(t("version.wrong_grades"), gradeErrors, holdoutCounts.good),
      createMetric(t("version.changed"), formatNumber(changes.length)),
      liveThreshold != null && createMetric(t("version.previous_threshold"), formatScore(liveThreshold)),
    ),
    changes.length > 0 && h(".grid", regressionsFirst.map(createChangeThumbnail)),
  ];
}

/** @param {Schemas["ChangedPrediction"]} change */
function createChangeThumbnail(change) {
  const { key, live: liveResult, new: newResult, was: liveError, now: newError } = change;
  /** @param {Schemas["InspectionResult"] | null} result */
  const createResultBadge = (result) => result && [createBadge(result.verdict), result.grade];
  return createThumbnailLink(
    { key, verdict: newResult },
    h("b.line", `${t("field.label")}: ${formatLabel(change)}`),
    h("span.line.transition", createResultBadge(liveResult), "→", createResultBadge(newResult)),
    newError
      ? h("small.regression", createIcon("warning"), " ", t("version.now_wrong"))
      : liveError && h("small", t("version.now_right")),
  );
}
