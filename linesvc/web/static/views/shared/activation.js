// Changes to what the line runs. Each asks first, and the page reports only what the line has confirmed.

import { callApi } from "../../api/client.js";
import { getConnection } from "../../api/line_status.js";
import { hasWriteAccess } from "../../api/session.js";
import { t } from "../../i18n/messages.js";
import { createButton } from "../../ui/actions.js";
import { createNotice } from "../../ui/components.js";
import { showFormDialog } from "../../ui/dialogs.js";
import { h } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { createField } from "../../ui/inputs.js";
import { createStatePill, describeReason } from "./line_state.js";

const ACTIVATION_STATES = /** @type {const} */ ({
  running: "running",
  pending: "starting",
  refused: "fault",
  no_model: "fault",
});

/** @param {Recipe["activation"]} activation */
export const createActivationPill = ({ state }) =>
  state !== "not_selected" && createStatePill(ACTIVATION_STATES[state], t(`activation.${state}`));

/** @param {Recipe["activation"]} activation */
export const createActivationNotice = ({ state, reason, reason_code: code }) =>
  state === "refused" && createRefusalNotice(code, reason);

/** @param {ReasonCode | null | undefined} code @param {string | null} message */
export const createRefusalNotice = (code, message) =>
  createNotice("error", h("b", t("activation.refusal"), " "), describeReason(code, message));

/** Returns the recipe that the line was set to when the user decided. */
export const getSelectedRecipeNumber = () => getConnection().status?.wanted_recipe;

/** @param {Recipe} recipe */
export function createChangeoverButton({ product: number, name, live: activeVersion, activation, archived }) {
  function showChangeoverDialog() {
    const expected = getSelectedRecipeNumber();
    const content = [
      h("p", t("changeover.effect")),
      !activeVersion && createNotice("warning", t("changeover.no_model")),
    ];
    showFormDialog(t("changeover.title", { name }), content, t("changeover.submit"), () =>
      callApi("put", "/api/line/recipe", { body: { number, expected } }),
    );
  }
  const isAvailable = hasWriteAccess() && activation.state === "not_selected" && !archived;
  return isAvailable && createButton("", showChangeoverDialog, createIcon("play"), t("changeover.button"));
}

/** @param {Recipe} recipe @param {number} version */
export function describeVersionChange({ name, activation }, version) {
  return activation.state === "not_selected"
    ? t("promotion.effect_later", { name, version })
    : t("promotion.effect_now", { name, version });
}

/** @param {Recipe} recipe @param {number} version @param {Child} [blockers] with these, an engineer gives a reason */
export function showPromotionDialog(recipe, version, blockers) {
  const { number, live } = recipe;
  const reasonInput = h("input", { required: true, maxLength: 300 });
  const content = [
    h("p", describeVersionChange(recipe, version)),
    blockers && [blockers, createField(t("promotion.reason"), reasonInput)],
  ];
  showFormDialog(t("promotion.title", { version }), content, t("promotion.submit"), () =>
    callApi("post", "/api/recipes/{number}/promote", {
      path: { number },
      body: { version, live, override: reasonInput.value || null },
    }),
  );
}

/** For the promoted version. It says "on the line" only when the line has confirmed it. @param {Recipe} recipe */
export const createLiveVersionPill = ({ activation }) =>
  createActivationPill(activation) || createStatePill("idle", t("activation.not_selected"));
