// The Sorting rules tab: an engineer edits a draft, previews its effect, and applies it as a new version.

import { callApi } from "../../api/client.js";
import { DraftStore, isEngineer } from "../../api/session.js";
import { formatShortDateTime } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { createActionButton, createButton } from "../../ui/actions.js";
import { createEmptyState, createHint, createNotice } from "../../ui/components.js";
import { showFormDialog } from "../../ui/dialogs.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { createActivationPill } from "../shared/activation.js";
import { loadModelSummary } from "../shared/detection_limits.js";
import { showRulesPreview } from "./preview.js";
import { createRegionSection } from "./regions.js";
import {
  createLaneSection,
  createQualitySection,
  createSensitivitySection,
  createShadeSection,
  createSizeSection,
} from "./sections.js";

/**
 * @typedef {{ version: number, rules: Rules }} RulesDraft `version` is the one that the draft was made from
 * @typedef {Schemas["RulesDetails"]} RulesDetails
 */

const SECTION_RENDERERS = {
  quality: createQualitySection,
  size: createSizeSection,
  shade: createShadeSection,
  lanes: createLaneSection,
  regions: createRegionSection,
  sensitivity: createSensitivitySection,
};
const SECTION_NAMES = /** @type {(keyof typeof SECTION_RENDERERS)[]} */ (Object.keys(SECTION_RENDERERS));

/** @param {View} view @param {HTMLElement} container @param {Recipe} initialRecipe */
export function renderRulesTab(view, container, initialRecipe) {
  const path = { number: initialRecipe.number };
  /** @type {DraftStore<RulesDraft>} */
  const drafts = new DraftStore("rules");
  let recipe = initialRecipe;
  let sectionName = SECTION_NAMES.find((name) => name === view.parameters.section) ?? "quality";
  /** @type {RulesDetails} */
  let stored;
  /** @type {RulesDraft} */
  let draft;

  /** @type {string[]} */
  let modelGrades = [];
  const fieldset = h("fieldset.stack", { disabled: !isEngineer() });
  const form = h("form.scroll-area", { onsubmit: (event) => event.preventDefault() }, fieldset);
  const sectionTabs = h(".button-group.sections");
  const statusCard = h("section.card");
  const versionCard = h("section.card");
  const editorCard = h("section.card.editor", sectionTabs, form);
  const sidebar = h(".stack", statusCard, versionCard);
  const hasChanges = () => JSON.stringify(draft.rules) !== JSON.stringify(stored.rules);

  function saveDraft() {
    if (hasChanges()) drafts.set(path.number, draft);
    else drafts.delete(path.number);
    // The recipe is polled separately, and may still describe the previous rules.
    const state = recipe.rules_version === stored.version ? recipe.activation.state : "pending";
    const activation = { ...recipe.activation, state };
    setChildren(statusCard, renderStatus(hasChanges(), draft.version, stored.version, activation));
  }

  /** @param {RulesDraft} newDraft */
  function replaceDraft(newDraft) {
    draft = structuredClone(newDraft);
    renderSection();
  }

  /** @param {RulesDetails} details */
  const loadStoredRules = (details) =>
    replaceDraft({ version: (stored = details).version, rules: /** @type {Rules} */ (details.rules) });

  function renderSection() {
    const context = {
      grades: [...new Set([...recipe.grades, ...modelGrades])],
      view,
      recipe,
      rules: draft.rules,
      calibratedScale: stored.calibrated_mm_per_pixel,
      saveDraft,
      renderSection,
    };
    const tabs = SECTION_NAMES.map((name) => {
      const selectSection = () => form.reportValidity() && ((sectionName = name), renderSection());
      return Object.assign(createButton("", selectSection, t(`rules_section.${name}`)), {
        ariaPressed: `${name === sectionName}`,
      });
    });
    setChildren(sectionTabs, tabs);
    setChildren(fieldset, SECTION_RENDERERS[sectionName](context));
    saveDraft();
  }

  async function previewDraft() {
    if (!form.reportValidity()) return;
    const { rules, version } = structuredClone(draft); // What is applied must be what was previewed.
    await showRulesPreview(view, path.number, rules, async (note) =>
      loadStoredRules(
        await callApi("put", "/api/recipes/{number}/rules", { path, body: { rules, version, note } }),
      ),
    );
  }

  /** @param {boolean} isEdited @param {number} draftVersion @param {number} version @param {Recipe["activation"]} activation */
  function createStatus(isEdited, draftVersion, version, activation) {
    const heading = h("h2", formatRulesVersion(version), createActivationPill(activation));
    if (!isEngineer()) return [heading, createHint(t("rules.read_only"))];
    if (!isEdited) return [heading, createHint(t("rules.unchanged"))];
    const discardButton = createButton("", () => loadStoredRules(stored), t("rules.discard"));
    if (draftVersion === version)
      return [heading, createActionButton(".primary", previewDraft, t("rules.preview")), discardButton];
    return [
      heading,
      createNotice("warning", t("rules.conflict")),
      discardButton,
      createButton(".danger", () => replaceDraft({ ...draft, version }), t("rules.keep")),
    ];
  }

  /** @param {number} version */
  async function copyVersionToDraft(version) {
    const { rules } = await callApi("get", "/api/recipes/{number}/rules", { path, query: { version } });
    replaceDraft({ version: stored.version, rules: /** @type {Rules} */ (rules) });
  }

  /** @param {RulesDetails["versions"]} versions @param {number} version @param {number | null} previous */
  function createHistory(versions, version, previous) {
    const rollBackRules = () =>
      callApi("post", "/api/recipes/{number}/rules/rollback", { path, body: { version } });
    const showRollbackDialog = () =>
      showFormDialog(
        t("rules.rollback"),
        h("p", t("rules.rollback_effect", { name: formatRulesVersion(previous ?? 0) })),
        t("rollback.submit"),
        rollBackRules,
      );
    const rows = versions
      .toReversed()
      .map(({ number, created, by, note, refused: refusal }) =>
        h(
          ".version",
          { ariaCurrent: `${number === version}` },
          h(
            "span",
            h("b", formatRulesVersion(number)),
            note,
            h("small", `${formatShortDateTime(created)} · ${by}`),
            refusal && h("small.regression", `${t("activation.refused")}: ${refusal}`),
          ),
          isEngineer() &&
            number !== version &&
            createActionButton("", () => copyVersionToDraft(number), t("common.open")),
        ),
      );
    return [
      h("h2", t("version.list")),
      isEngineer() &&
        previous !== null &&
        createButton("", showRollbackDialog, createIcon("undo"), t("rules.rollback")),
      rows.length ? h(".versions", rows) : createEmptyState(t("common.no_entries")),
    ];
  }

  if (recipe.live)
    loadModelSummary(view, path.number, recipe.live).then((model) => (modelGrades = model?.grades ?? []));
  const renderStatus = memoizeRender(createStatus);
  const renderHistory = memoizeRender(createHistory);
  view.followData(
    () => callApi("get", "/api/recipes/{number}/rules", { path }),
    (details) => {
      const isEdited = draft && hasChanges();
      const isNew =
        JSON.stringify([details.version, details.rules]) !== JSON.stringify([stored?.version, stored?.rules]);
      const restoredDraft = !draft && isEngineer() && drafts.get(path.number);
      stored = details;
      if (restoredDraft) replaceDraft(restoredDraft);
      else if (isNew && !isEdited) loadStoredRules(details);
      else saveDraft();
      setChildren(versionCard, renderHistory(details.versions, details.version, details.previous));
      setChildren(container, editorCard, sidebar);
    },
  );
  return (/** @type {Recipe} */ newRecipe) => {
    recipe = newRecipe;
    if (draft) saveDraft();
  };
}

/** @param {number} version */
const formatRulesVersion = (version) => (version ? t("version.name", { version }) : t("rules.from_config"));
