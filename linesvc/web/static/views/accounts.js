// Accounts view, for engineers.

import { callApi } from "../api/client.js";
import { getSession } from "../api/session.js";
import { t } from "../i18n/messages.js";
import { createButton } from "../ui/actions.js";
import { createCard, createTable } from "../ui/components.js";
import { showFormDialog } from "../ui/dialogs.js";
import { h, memoizeRender, setChildren } from "../ui/dom.js";
import { createIcon } from "../ui/icons.js";
import { createField, createNameInput, createRadioGroup } from "../ui/inputs.js";

const ROLES = /** @type {const} */ (["operator", "engineer", "viewer"]);
const MIN_PASSWORD_LENGTH = 8;

/** @typedef {Schemas["AccountSummary"]} Account */

/** @param {View} view */
export function renderAccountsView(view) {
  const renderCard = memoizeRender((/** @type {Account[]} */ accounts) =>
    createCard(
      [
        t("tab.accounts"),
        createButton(".primary", () => showEditDialog(), createIcon("plus"), t("account.new")),
      ],
      createTable([t("common.name"), t("account.role"), ""], accounts.map(createAccountRow)),
    ),
  );
  view.followData(
    () => callApi("get", "/api/accounts"),
    (accounts) => setChildren(view.root, renderCard(accounts)),
  );
}

/** @param {Account} account */
function createAccountRow(account) {
  const editButton = createButton("", () => showEditDialog(account), t("common.change"));
  const removeButton =
    account.name !== getSession()?.name &&
    createButton("", () => showRemoveDialog(account), t("common.remove"));
  return [h("b", account.name), t(`role.${account.role}`), h(".actions", removeButton, editButton)];
}

/** @param {Account} account */
function showRemoveDialog({ name }) {
  showFormDialog(
    t("account.remove_title", { name }),
    h("p", t("account.remove_effect")),
    t("common.remove"),
    () => callApi("delete", "/api/accounts", { query: { name } }),
  );
}

/** @param {Account} [account] */
function showEditDialog(account) {
  let role = account?.role ?? "operator";
  const nameInput = createNameInput();
  const passwordInput = h("input", {
    type: "password",
    required: !account,
    minLength: MIN_PASSWORD_LENGTH,
    autocomplete: "new-password",
  });
  const roleOptions = ROLES.map((value) => ({
    value,
    title: t(`role.${value}`),
    description: t(`role_description.${value}`),
  }));
  const fields = [
    !account && createField(t("common.name"), nameInput),
    createRadioGroup(t("account.role"), roleOptions, role, (value) => (role = value)),
    createField(account ? t("account.new_password") : t("session.password"), passwordInput),
  ];
  const saveAccount = () => {
    const password = passwordInput.value;
    return account
      ? callApi("patch", "/api/accounts", {
          body: { name: account.name, role, expected_role: account.role, password: password || null },
        })
      : callApi("post", "/api/accounts", { body: { name: nameInput.value, role, password } });
  };
  showFormDialog(account?.name ?? t("account.new"), fields, t("common.save"), saveAccount);
}
