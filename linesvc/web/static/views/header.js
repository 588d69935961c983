// The header: tabs, the line's state, the language and the user.

import { callApi } from "../api/client.js";
import { getConnection } from "../api/line_status.js";
import { getSession, setSession } from "../api/session.js";
import { LANGUAGE_NAMES, getLanguage, setLanguage, t } from "../i18n/messages.js";
import { createActionButton, createIconButton } from "../ui/actions.js";
import { createHint } from "../ui/components.js";
import { createCloseButton, showDialog } from "../ui/dialogs.js";
import { getPageElement, h, memoizeRender, setChildren } from "../ui/dom.js";
import { createIcon } from "../ui/icons.js";
import { getViewUrl, navigateTo } from "../ui/navigation.js";
import { createStatePill, getDisplayState } from "./shared/line_state.js";
import { isRouteAllowed } from "./shared/permissions.js";

const TAB_ROUTES = /** @type {const} */ (["live", "review", "find", "recipes", "reports", "accounts"]);

const renderStatePill = memoizeRender(createStatePill);

/** @param {string} activeRoute */
export function renderHeader(activeRoute) {
  const session = getSession();
  const tabs = TAB_ROUTES.filter(isRouteAllowed).map((route) =>
    h("a", { href: getViewUrl(route), ariaCurrent: `${route === activeRoute}` }, t(`tab.${route}`)),
  );
  const signOutLabel = t("session.sign_out");
  const signOutButton = createActionButton(".icon-button", signOut, createIcon("signOut"));
  setChildren(getPageElement("nav"), session && tabs);
  setChildren(
    getPageElement("#user"),
    session && h("span", h("b", session.name), h("small", t(`role.${session.role}`))),
    createIconButton("language", t("language.title"), showLanguageDialog),
    session && Object.assign(signOutButton, { ariaLabel: signOutLabel, title: signOutLabel }),
  );
  renderHeaderState();
}

export function renderHeaderState() {
  const state = getDisplayState(getConnection());
  setChildren(getPageElement("#state"), state && renderStatePill(state, t(`state.${state}`)));
}

async function signOut() {
  await callApi("delete", "/api/session");
  setSession(null);
  navigateTo("live");
}

function showLanguageDialog() {
  const buttons = Object.entries(LANGUAGE_NAMES).map(([language, name]) =>
    Object.assign(
      createActionButton("", () => setLanguage(language), name),
      {
        lang: language,
        ariaPressed: `${language === getLanguage()}`,
      },
    ),
  );
  showDialog(
    t("language.title"),
    h(".choices", buttons),
    createHint(t("language.provenance")),
    h(".actions", createCloseButton(t("common.close"))),
  );
}
