// Step 3 of the wizard: look at the outliers and at what the model can see, and go live.

import { callApi } from "../../api/client.js";
import { t } from "../../i18n/messages.js";
import { formatCaptureLabel, formatCaptureName } from "../../i18n/verdicts.js";
import { createLazyImage } from "../../images/thumbnails.js";
import { createActionButton, createButton } from "../../ui/actions.js";
import { createCard, createLinkButton, createNotice } from "../../ui/components.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";
import { getViewUrl, navigateTo } from "../../ui/navigation.js";
import { createTrainingNotes } from "../recipes/model_version.js";
import { fetchCapture } from "../review/session.js";
import {
  createActivationNotice,
  createLiveVersionPill,
  createRefusalNotice,
  showPromotionDialog,
} from "../shared/activation.js";
import { createDetectionLimitCard, fetchVersion } from "../shared/detection_limits.js";
import { createJobPanel, startTraining } from "../shared/job_panel.js";
import { fetchRecipe } from "../shared/recipe_selector.js";

/** @param {Capture} capture */
const isLabelledGood = (capture) => capture.label?.kind === "good";

/** @param {View} view @param {Recipe} initialRecipe */
export function createVerificationStep(view, { number, task }) {
  const container = h(".stack");
  const resultActions = h(".contents");
  const morePartsLink = createLinkButton(
    getViewUrl("product", { recipe: number, step: "parts" }),
    t("product.more_parts"),
  );
  const teachButton = createActionButton(
    "",
    () => startTraining({ recipe: number }),
    t("product.teach_again"),
  );
  const jobPanel = createJobPanel(view, number, h(".actions", morePartsLink, teachButton, resultActions));
  const summary = h(".contents.result");
  const card = createCard(null, summary, jobPanel);
  const renderSummary = memoizeRender(createTrainingSummary);
  const renderLimitCard = memoizeRender((/** @type {number} */ version) =>
    createDetectionLimitCard(view, number, version),
  );
  const renderGoLiveButton = memoizeRender((/** @type {Recipe} */ recipe, /** @type {number} */ version) =>
    createButton(".primary", () => showPromotionDialog(recipe, version), t("promotion.submit")),
  );

  async function loadResult() {
    const recipe = await fetchRecipe(number);
    const version = recipe.versions.length ? await fetchVersion(number, recipe.versions.length) : null;
    return { recipe, version, outliers: await Promise.all(version?.trial?.odd.map(fetchCapture) ?? []) };
  }

  view.followData(loadResult, ({ recipe, version, outliers }) => {
    const isPromoted = recipe.live === version?.number;
    if (isPromoted && recipe.activation.state === "running") return navigateTo("live");
    const isOutdated = !outliers.every(isLabelledGood);
    teachButton.classList.toggle("primary", isOutdated);
    setChildren(
      summary,
      createActivationNotice(recipe.activation) ||
        (version?.refused && !isPromoted && createRefusalNotice(version.refused_code, version.refused)),
      version?.trial && renderSummary(version.trial, outliers),
    );
    setChildren(
      resultActions,
      version &&
        (isPromoted
          ? createLiveVersionPill(recipe)
          : !isOutdated && renderGoLiveButton(recipe, version.number)),
    );
    setChildren(container, card, version && task !== "grades" && renderLimitCard(version.number));
  });
  return container;
}

/** @param {Schemas["ComparisonSummary"]} comparison @param {Capture[]} outliers */
function createTrainingSummary({ taught: count, notes }, outliers) {
  const trainedText = t("product.trained", { count });
  return [
    outliers.length
      ? [
          createNotice("warning", h("b", trainedText), " ", t("product.outliers")),
          h(".grid", outliers.map(createOutlierThumbnail)),
        ]
      : createNotice("success", h("b", trainedText), " ", t("product.no_outliers")),
    createTrainingNotes(notes),
  ];
}

/** @param {Capture} capture */
function createOutlierThumbnail(capture) {
  const { key, revision } = capture;
  const excludeCapture = () =>
    callApi("put", "/api/captures/{key}/label", { path: { key }, body: { kind: null, revision } });
  return h(
    `.thumbnail${isLabelledGood(capture) ? "" : ".excluded"}`,
    h(
      "a",
      { href: getViewUrl("review", { key }), ariaLabel: formatCaptureName(capture) },
      createLazyImage(capture),
    ),
    h(
      ".caption",
      isLabelledGood(capture)
        ? createActionButton(".full-width", excludeCapture, t("review.exclude"))
        : (formatCaptureLabel(capture) ?? t("label.none")),
    ),
  );
}
