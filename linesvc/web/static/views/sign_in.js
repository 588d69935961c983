// Sign-in view. On the line PC it also shows the line's state.

import { callApi } from "../api/client.js";
import { getConnection } from "../api/line_status.js";
import { setSession } from "../api/session.js";
import { t } from "../i18n/messages.js";
import { createForm } from "../ui/actions.js";
import { createCard } from "../ui/components.js";
import { h, memoizeRender, setChildren } from "../ui/dom.js";
import { createField } from "../ui/inputs.js";
import { createStateBanner, describeLineState } from "./shared/line_state.js";

const BANNER_INTERVAL_MS = 500;

/** @param {View} view */
export function renderSignInView(view) {
  const nameInput = h("input", { autocomplete: "username", autocapitalize: "off", required: true });
  const passwordInput = h("input", { type: "password", autocomplete: "current-password", required: true });
  const signIn = async () =>
    setSession(
      await callApi("post", "/api/session", {
        body: { name: nameInput.value, password: passwordInput.value },
      }),
    );
  const fields = [
    createField(t("common.name"), nameInput),
    createField(t("session.password"), passwordInput),
  ];
  const card = createCard(
    t("session.sign_in"),
    createForm(fields, t("session.sign_in"), signIn),
    h("p.hint", t("session.first_account"), " ", h("code", "linesvc users add")),
  );
  const renderBanner = memoizeRender(createStateBanner);
  setChildren(view.root, card);
  nameInput.focus();
  view.followData(
    async () => describeLineState(getConnection()),
    (description) => setChildren(view.root, description && renderBanner(description), card),
    BANNER_INTERVAL_MS,
  );
}
