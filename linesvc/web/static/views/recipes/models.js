// The Models tab: retraining, recalibration, the list of versions, and rollback.

import { callApi } from "../../api/client.js";
import { hasWriteAccess } from "../../api/session.js";
import { formatNumber, formatShortDateTime } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { createActionButton, createButton } from "../../ui/actions.js";
import {
  createCard,
  createEmptyState,
  createHint,
  createLinkButton,
  createMetric,
} from "../../ui/components.js";
import { showFormDialog } from "../../ui/dialogs.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { getViewUrl, navigateTo, parseOptionalNumber } from "../../ui/navigation.js";
import { createLiveVersionPill, describeVersionChange, showPromotionDialog } from "../shared/activation.js";
import { createJobPanel, startTraining } from "../shared/job_panel.js";
import { createStatePill } from "../shared/line_state.js";
import { createVersionPresenter } from "./model_version.js";

const RECALIBRATION_POLL_INTERVAL_MS = 30000;

/** @param {View} view @param {HTMLElement} container @param {Recipe} initialRecipe */
export function renderModelTab(view, container, { number }) {
  const requestedVersion = parseOptionalNumber(view.parameters.version);
  /** Without a version in the URL, the tab shows the newest. @param {Omit<Schemas["RetrainingRequest"], "recipe">} options */
  const createVersion = async (options) => {
    await startTraining({ recipe: number, ...options });
    if (requestedVersion) navigateTo("recipes", { recipe: number });
  };
  const labelMetrics = h(".metrics.compact");
  const recalibrationOffer = h(".contents");
  const retrainButton = createActionButton(".primary", () => createVersion({}), t("retraining.start"));
  const retrainingCard = createCard(
    t("retraining.title"),
    labelMetrics,
    createJobPanel(view, number, hasWriteAccess() && [retrainButton, recalibrationOffer]),
    hasWriteAccess() && createHint(t("retraining.effect")),
  );
  const [listColumn, detailColumn] = [h(".stack"), h(".stack")];
  const renderVersionList = memoizeRender(createVersionList);
  const renderNoModel = memoizeRender(createNoModelCard);
  const renderOffer = memoizeRender((/** @type {number} */ count) => [
    createActionButton("", () => createVersion({ recalibrate: true }), t("recalibration.start")),
    createHint(t("recalibration.offer", { count })),
  ]);
  const showVersion = createVersionPresenter(view, detailColumn, createVersion);
  view.followData(
    () => callApi("get", "/api/recipes/{number}/recalibration", { path: { number } }),
    ({ available: isAvailable, parts: partCount }) =>
      setChildren(recalibrationOffer, isAvailable && renderOffer(partCount)),
    RECALIBRATION_POLL_INTERVAL_MS,
  );

  return (/** @type {Recipe} */ recipe) => {
    const selectedVersion = requestedVersion ?? recipe.versions.length;
    if (!selectedVersion) return setChildren(container, renderNoModel(number));
    setChildren(labelMetrics, createLabelMetrics(recipe));
    setChildren(listColumn, retrainingCard, renderVersionList(recipe, selectedVersion));
    setChildren(container, listColumn, detailColumn);
    showVersion(recipe, selectedVersion);
  };
}

/** @param {number} recipeNumber */
function createNoModelCard(recipeNumber) {
  const teachLink =
    hasWriteAccess() && createLinkButton(getViewUrl("product", { recipe: recipeNumber }), t("product.teach"));
  return createCard(null, createEmptyState(t("changeover.no_model")), h(".actions.centred", teachLink));
}

/** @param {Recipe} recipe */
function createLabelMetrics({ labels, needed }) {
  /** @param {"locked_good" | "locked_bad"} key */
  const formatHoldoutCount = (key) => t("retraining.locked", { count: labels[key], minimum: needed[key] });
  return [
    createMetric(t("retraining.training_set"), formatNumber(labels.teaching)),
    createMetric(t("retraining.good"), formatNumber(labels.good), formatHoldoutCount("locked_good")),
    createMetric(t("retraining.bad"), formatNumber(labels.bad), formatHoldoutCount("locked_bad")),
  ];
}

/** @param {Recipe} recipe @param {number} selectedVersion */
function createVersionList(recipe, selectedVersion) {
  const { number, versions, live, previous, next } = recipe;
  /** @param {Schemas["ModelVersion"]} version */
  const createVersionRow = (version) =>
    h(
      "a.version",
      {
        href: getViewUrl("recipes", { recipe: number, version: version.number }),
        ariaCurrent: `${version.number === selectedVersion}`,
      },
      h(
        "span",
        h("b", t("version.name", { version: version.number })),
        h("small", `${formatShortDateTime(version.created)} · ${version.by}`),
      ),
      version.number === live
        ? createLiveVersionPill(recipe)
        : version.refused && createStatePill("fault", t("activation.refused")),
    );
  /** @param {number} version */
  const showRollbackDialog = (version) =>
    showFormDialog(
      t("rollback.title", { version }),
      h("p", describeVersionChange(recipe, version)),
      t("rollback.submit"),
      async () => {
        await callApi("post", "/api/recipes/{number}/rollback", { path: { number }, body: { live } });
        navigateTo("recipes", { recipe: number, version });
      },
    );
  return createCard(
    t("version.list"),
    hasWriteAccess() && [
      previous &&
        createButton(
          "",
          () => showRollbackDialog(previous),
          createIcon("undo"),
          t("rollback.button", { version: previous }),
        ),
      next &&
        createButton(
          "",
          () => showPromotionDialog(recipe, next),
          createIcon("redo"),
          t("rollback.forward", { version: next }),
        ),
    ],
    h(".versions", versions.toReversed().map(createVersionRow)),
  );
}
