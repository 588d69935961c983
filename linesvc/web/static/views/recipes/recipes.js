// Recipes view: changeover, renaming and archiving, above the tabs for models, faces and sorting rules.

import { callApi } from "../../api/client.js";
import { hasWriteAccess } from "../../api/session.js";
import { t } from "../../i18n/messages.js";
import { createActionButton, createIconButton } from "../../ui/actions.js";
import { createHint, createTab } from "../../ui/components.js";
import { closeDialogs, showFormDialog } from "../../ui/dialogs.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";
import { createField, createNameInput } from "../../ui/inputs.js";
import { getViewUrl, navigateTo, parseOptionalNumber } from "../../ui/navigation.js";
import { renderRulesTab } from "../rules/rules.js";
import {
  createActivationNotice,
  createActivationPill,
  createChangeoverButton,
} from "../shared/activation.js";
import { createNewProductLink, fetchRecipe, loadRecipeSelector } from "../shared/recipe_selector.js";
import { renderFaceTab } from "./faces.js";
import { renderModelTab } from "./models.js";

/** Each fills `container`, and returns a function that receives the recipe's current state. */
const TAB_RENDERERS = { models: renderModelTab, faces: renderFaceTab, rules: renderRulesTab };
const TAB_NAMES = /** @type {const} */ (["models", "faces", "rules"]);

/** @param {View} view */
export async function renderRecipesView(view) {
  const tab = TAB_NAMES.find((name) => name === view.parameters.tab) ?? "models";
  const { recipeNumber, selector } = await loadRecipeSelector(
    view,
    parseOptionalNumber(view.parameters.recipe),
    (recipe) => navigateTo("recipes", { recipe, tab }),
  );
  const tabs = TAB_NAMES.map((name) =>
    createTab(
      getViewUrl("recipes", { recipe: recipeNumber, tab: name }),
      name === tab,
      t(`recipe_tab.${name}`),
    ),
  );
  const lineControls = h(".contents");
  const noticeContainer = h(".contents");
  const container = h(`.tab.${tab}`);
  const renderLineControls = memoizeRender((/** @type {Recipe} */ recipe) => [
    hasWriteAccess() && createIconButton("edit", t("recipe.edit"), () => showRecipeDialog(recipe)),
    createActivationPill(recipe.activation),
    createChangeoverButton(recipe),
  ]);
  const actionBar = h(
    ".action-bar",
    selector,
    lineControls,
    h(".spacer"),
    h(".button-group", tabs),
    createNewProductLink(),
  );
  setChildren(view.root, actionBar, noticeContainer, container);
  /** @type {((recipe: Recipe) => unknown) | undefined} */
  let updateTab;
  view.followData(
    () => fetchRecipe(recipeNumber),
    (recipe) => {
      setChildren(lineControls, renderLineControls(recipe));
      setChildren(noticeContainer, createActivationNotice(recipe.activation));
      (updateTab ??= TAB_RENDERERS[tab](view, container, recipe))(recipe);
    },
  );
}

/** @param {Recipe} recipe */
function showRecipeDialog({ number, name, revision, archived: isArchived, activation }) {
  /** @param {{ name?: string, archived?: boolean }} changes */
  const updateRecipe = (changes) =>
    callApi("patch", "/api/recipes/{number}", { path: { number }, body: { ...changes, revision } });
  const nameInput = createNameInput(name);
  const archiveLabel = isArchived ? t("recipe.restore") : t("recipe.archive");
  const toggleArchived = async () => {
    await updateRecipe({ archived: !isArchived });
    closeDialogs();
  };
  const archiveButton = createActionButton("", toggleArchived, archiveLabel);
  archiveButton.disabled = !isArchived && activation.state !== "not_selected";
  const archiveEffect = t("recipe.archive_effect");
  const fields = [
    createField(t("product.name"), nameInput),
    h(".row", createHint(archiveEffect), archiveButton),
  ];
  showFormDialog(name, fields, t("recipe.rename"), () => updateRecipe({ name: nameInput.value }));
}
