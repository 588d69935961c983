// The recipe drop-down of the Review and Recipes views.

import { callApi } from "../../api/client.js";
import { fetchLineStatus } from "../../api/line_status.js";
import { hasWriteAccess } from "../../api/session.js";
import { t } from "../../i18n/messages.js";
import { createCard, createEmptyState, createLinkButton } from "../../ui/components.js";
import { h, memoizeRender, setChildren } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { createSelect } from "../../ui/inputs.js";
import { getViewUrl } from "../../ui/navigation.js";

export const fetchRecipes = () => callApi("get", "/api/recipes", { query: { archived: true } });
/** @param {number} number */
export const fetchRecipe = (number) =>
  /** @type {Promise<Recipe>} */ (callApi("get", "/api/recipes/{number}", { path: { number } }));

/** @param {Schemas["RecipeSummary"]} recipe */
export const formatRecipeName = ({ product, name, view, archived }) =>
  [product, name, view, archived && t("recipe.archived")].filter(Boolean).join(" · ");

export const createNewProductLink = () =>
  hasWriteAccess() && createLinkButton(getViewUrl("product"), createIcon("plus"), t("product.new"));

/**
 * Selects `requestedNumber` if it exists, else the line's recipe, else the first one. Until there is a recipe,
 * the view says so and the promise stays pending.
 * @param {View} view
 * @param {number | null | undefined} requestedNumber
 * @param {(number: number) => void} onChange
 * @returns {Promise<{ recipeNumber: number, selector: HTMLElement }>}
 */
export async function loadRecipeSelector(view, requestedNumber, onChange) {
  const status = await view.loadData(fetchLineStatus);
  const selector = h(".recipe-selector");
  const emptyCard = createCard(
    null,
    createEmptyState(t("recipe.none")),
    h(".actions.centred", createNewProductLink()),
  );
  /** @type {number | undefined} */
  let recipeNumber;
  const renderSelect = memoizeRender((/** @type {[number, string][]} */ options) =>
    Object.assign(createSelect(options, recipeNumber, onChange), { ariaLabel: t("field.recipe") }),
  );
  return new Promise((resolve) =>
    view.followData(fetchRecipes, (recipes) => {
      const archivedLast = recipes.toSorted((a, b) => Number(a.archived) - Number(b.archived));
      const numbers = archivedLast.map(({ number }) => number);
      recipeNumber ??=
        [requestedNumber, status.wanted_recipe, numbers[0]].find(
          (number) => number && numbers.includes(number),
        ) ?? undefined;
      if (!recipeNumber) return setChildren(view.root, emptyCard);
      setChildren(
        selector,
        renderSelect(archivedLast.map((recipe) => [recipe.number, formatRecipeName(recipe)])),
      );
      resolve({ recipeNumber, selector });
    }),
  );
}
