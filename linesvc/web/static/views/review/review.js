// Review view: labels the parts of the review queue, of the list of labels, or one part.

import { callApi } from "../../api/client.js";
import { hasWriteAccess } from "../../api/session.js";
import { t } from "../../i18n/messages.js";
import { createTab } from "../../ui/components.js";
import { h, setChildren } from "../../ui/dom.js";
import { getViewUrl, navigateTo, parseOptionalNumber } from "../../ui/navigation.js";
import { Pager } from "../../ui/paging.js";
import { fetchRecipe, loadRecipeSelector } from "../shared/recipe_selector.js";
import { ReviewSession, fetchCapture } from "./session.js";
import { addKeyboardShortcuts } from "./shortcuts.js";

const PAGE_SIZE = 7;

/** @param {View} view */
export async function renderReviewView(view) {
  const { key, list } = view.parameters;
  const listName = list === "labels" || !hasWriteAccess() ? "labels" : "queue";
  const requestedNumber = key
    ? (await view.loadData(() => fetchCapture(key))).recipe
    : parseOptionalNumber(view.parameters.recipe);
  const { recipeNumber, selector } = await loadRecipeSelector(view, requestedNumber, (recipe) =>
    navigateTo("review", { recipe, list: listName }),
  );
  const path = { number: recipeNumber };
  const isQueue = !key && listName === "queue";
  const pager = new Pager(PAGE_SIZE);
  const searchInput = pager.createSearchInput(t("common.search"));
  const labelCounter = h("span.hint");
  const session = new ReviewSession(isQueue);

  const loadCaptures = async () => {
    if (key) return [await fetchCapture(key)];
    if (isQueue) return callApi("get", "/api/recipes/{number}/queue", { path, query: { limit: PAGE_SIZE } });
    const query = { search: searchInput.value, excluded: true };
    return pager.loadPage((range) =>
      callApi("get", "/api/recipes/{number}/labels", { path, query: { ...query, ...range } }),
    );
  };
  const createListTab = (/** @type {string} */ name, /** @type {string} */ text) =>
    createTab(getViewUrl("review", { recipe: recipeNumber, list: name }), !key && listName === name, text);
  const actionBar = h(
    ".action-bar",
    selector,
    h(
      ".button-group",
      hasWriteAccess() && createListTab("queue", t("review.queue")),
      createListTab("labels", t("review.labelled")),
    ),
    !key && !isQueue ? [searchInput, h(".spacer"), pager.element] : [h(".spacer"), labelCounter],
  );
  setChildren(view.root, actionBar, session.viewerContainer, session.panel, session.filmstrip);
  view.followData(
    () => fetchRecipe(recipeNumber),
    (recipe) => {
      setChildren(labelCounter, t("review.counts", { good: recipe.labels.good, bad: recipe.labels.bad }));
      session.addClassNames(recipe.kinds, recipe.grades);
    },
  );
  view.followData(
    async () => ({ listId: `${pager.offset}/${searchInput.value}`, captures: await loadCaptures() }),
    ({ listId, captures }) => session.mergeCaptures(listId, captures),
  );
  addKeyboardShortcuts(view, session);
  // The lease also expires by itself.
  if (isQueue)
    view.signal.addEventListener("abort", () =>
      callApi("delete", "/api/recipes/{number}/queue", { path }).catch(() => {}),
    );
}
