// New-product wizard: name it, collect good parts, train, check the outliers, and go live. Its state is on the server.

import { callApi, ignorePermanentError } from "../../api/client.js";
import { t } from "../../i18n/messages.js";
import { createButton, createForm } from "../../ui/actions.js";
import { createCard, createLinkButton, createNotice, createTab } from "../../ui/components.js";
import { showFormDialog } from "../../ui/dialogs.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { createField, createNameInput, createNumberInput, createRadioGroup } from "../../ui/inputs.js";
import { getViewUrl, navigateTo, parseOptionalNumber } from "../../ui/navigation.js";
import { createChangeoverButton, getSelectedRecipeNumber } from "../shared/activation.js";
import { fetchRecipe, fetchRecipes } from "../shared/recipe_selector.js";
import { createCollectionStep } from "./collection.js";
import { createVerificationStep } from "./verification.js";

const STEP_NAMES = /** @type {const} */ (["name", "parts", "check"]);
const TASKS = /** @type {const} */ (["defects", "grades", "both"]);
const MAX_RECIPE_NUMBER = 65535;

/** @param {View} view */
export async function renderNewProductView(view) {
  const number = parseOptionalNumber(view.parameters.recipe);
  const recipe = number && (await view.loadData(() => fetchRecipe(number)));
  const isCollecting =
    recipe && (view.parameters.step ? view.parameters.step === "parts" : !recipe.versions.length);
  const stepIndex = !recipe ? 0 : isCollecting ? 1 : 2;
  const stepItems = STEP_NAMES.map((name, index) =>
    h(
      "li",
      { ariaCurrent: `${index === stepIndex}` },
      h("b.number-badge", index < stepIndex ? createIcon("pass") : index + 1),
      t(`product_step.${name}`),
    ),
  );
  const steps = h("ol.steps", stepItems);
  if (!recipe) return setChildren(view.root, steps, await loadNameStep(view));
  const heading = h(".action-bar");
  const renderHeading = memoizeRender(createProductHeading);
  const step = (isCollecting ? createCollectionStep : createVerificationStep)(view, recipe);
  setChildren(view.root, steps, heading, step);
  view.followData(
    () => fetchRecipe(recipe.number),
    (current) => setChildren(heading, renderHeading(current)),
  );
}

/** @param {Recipe} recipe */
function createProductHeading(recipe) {
  const { number, name, views, live, activation } = recipe;
  const cancelProduct = async () => {
    await callApi("post", "/api/recipes/{number}/cancel", { path: { number } });
    navigateTo("live");
  };
  const effect = t("product.cancel_effect");
  const showCancelDialog = () => showFormDialog(name, h("p", effect), t("product.cancel"), cancelProduct);
  const viewTabs = views.map((entry) =>
    createTab(getViewUrl("product", { recipe: entry.recipe }), entry.recipe === number, entry.name),
  );
  return [
    h("h1", name),
    views.length > 1 && h(".button-group", viewTabs),
    activation.state === "not_selected" && createNotice("warning", t("product.other_recipe")),
    createChangeoverButton(recipe),
    h(".spacer"),
    !live && createButton(".secondary", showCancelDialog, `${t("product.cancel")}…`),
  ];
}

/** @param {View} view */
async function loadNameStep(view) {
  const usedNumbers = new Set((await view.loadData(fetchRecipes)).map((recipe) => recipe.number));
  let number = 1;
  while (usedNumbers.has(number)) number += 1;
  /** @type {(typeof TASKS)[number]} */
  let task = "defects";
  /** @type {number | null} */
  let scale = null;
  const nameInput = createNameInput();
  const gradesInput = h("input", { placeholder: "A, B, C", pattern: ".*[^,\\s].*,.*[^,\\s].*" });
  const gradesField = Object.assign(createField(t("product.grades"), gradesInput), { hidden: true });
  const selectTask = (/** @type {typeof task} */ value) => {
    task = value;
    gradesField.hidden = task === "defects";
    gradesInput.disabled = !(gradesInput.required = task !== "defects");
  };
  const expected = getSelectedRecipeNumber();

  async function createProduct() {
    const grades =
      task === "defects"
        ? []
        : gradesInput.value
            .split(",")
            .map((grade) => grade.trim())
            .filter(Boolean);
    await callApi("post", "/api/recipes", {
      body: { number, name: nameInput.value, mm_per_pixel: scale, task, grades },
    });
    // After a conflict, the next step shows that another recipe is running, and offers the changeover.
    await callApi("put", "/api/line/recipe", { body: { number, expected } }).catch(ignorePermanentError);
    navigateTo("product", { recipe: number });
  }

  const taskOptions = TASKS.map((value) => ({
    value,
    title: t(`task.${value}`),
    description: t(`task_description.${value}`),
  }));
  const numberOptions = { min: 1, max: MAX_RECIPE_NUMBER, isInteger: true, required: true };
  const fields = [
    h(
      ".field-grid",
      createField(t("product.name"), nameInput),
      createField(
        t("product.number"),
        createNumberInput(number, (value) => (number = value ?? number), numberOptions),
      ),
      createField(
        t("product.scale"),
        createNumberInput(null, (value) => (scale = value)),
      ),
    ),
    createRadioGroup(t("product.task"), taskOptions, task, selectTask),
    gradesField,
    createNotice("warning", t("product.start_effect")),
  ];
  const cancelLink = createLinkButton(getViewUrl("recipes"), t("common.cancel"));
  return createCard(t("product.new"), createForm(fields, t("product.start"), createProduct, cancelLink));
}
