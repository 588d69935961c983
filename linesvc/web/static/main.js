// Entry point and router.

import { callApi } from "./api/client.js";
import { fetchLineStatus, followLineStatus } from "./api/line_status.js";
import { getSession, setSession } from "./api/session.js";
import { loadCatalogue } from "./i18n/messages.js";
import { dismissRetryToast, runAction } from "./ui/actions.js";
import { closeDialogs } from "./ui/dialogs.js";
import { getPageElement, setChildren } from "./ui/dom.js";
import { View } from "./ui/view.js";
import { renderAccountsView } from "./views/accounts.js";
import { renderHeader, renderHeaderState } from "./views/header.js";
import { renderLiveView } from "./views/live/live.js";
import { renderNewProductView } from "./views/product/new_product.js";
import { renderRecipesView } from "./views/recipes/recipes.js";
import { renderReportsView } from "./views/reports/reports.js";
import { renderReviewView } from "./views/review/review.js";
import { renderSearchView } from "./views/search.js";
import { isRouteAllowed } from "./views/shared/permissions.js";
import { renderSignInView } from "./views/sign_in.js";

/** @type {Record<string, (view: View) => unknown>} */
const ROUTES = {
  live: renderLiveView,
  review: renderReviewView,
  find: renderSearchView,
  recipes: renderRecipesView,
  reports: renderReportsView,
  accounts: renderAccountsView,
  product: renderNewProductView,
};
const SIGN_IN_LINK_PREFIX = "#link=";

/** @type {View | undefined} */
let currentView;

async function renderRoute() {
  if (location.hash.startsWith(SIGN_IN_LINK_PREFIX)) {
    const link = location.hash.slice(SIGN_IN_LINK_PREFIX.length);
    history.replaceState(null, "", "#/live");
    if (await runAction(async () => setSession(await callApi("post", "/api/session", { body: { link } }))))
      return;
  }
  currentView?.close();
  closeDialogs();
  dismissRetryToast();
  const [path, query] = location.hash.slice(2).split("?");
  const route = Object.hasOwn(ROUTES, path) && isRouteAllowed(path) ? path : "live";
  const isSignedIn = Boolean(getSession());
  const view = (currentView = new View(
    isSignedIn ? route : "sign-in",
    Object.fromEntries(new URLSearchParams(query)),
  ));
  renderHeader(route === "product" ? "recipes" : route);
  setChildren(getPageElement("main"), view.errorContainer, view.root);
  if (!isSignedIn) return renderSignInView(view);
  await view.loadData(fetchLineStatus); // No time is shown before the plant's time zone is known.
  await ROUTES[route](view);
}

await loadCatalogue();
followLineStatus(renderHeaderState);
for (const eventType of ["hashchange", "session", "language"]) addEventListener(eventType, renderRoute);
addEventListener("storage", ({ key }) => key === "language" || renderRoute());
renderRoute();
