// The message catalogues, and the choice of language.

import { RETRY_INTERVAL_MS, sleep } from "../api/polling.js";

export const LANGUAGE_NAMES = { en: "English", es: "Español", it: "Italiano", pt: "Português", tr: "Türkçe" };

/** @type {Record<string, string | Partial<Record<Intl.LDMLPluralRule, string>>>} */
let catalogue = {};
let locale = "en";

/** @param {string} localeName */
const getLanguageOf = (localeName) => localeName.split("-")[0];

export const getLocale = () => locale;
export const getLanguage = () => getLanguageOf(locale);

/** Loads the language chosen on this panel, or else the browser's. The browser's region formats numbers. */
export async function loadCatalogue() {
  const candidates = [localStorage.getItem("language") ?? "", ...navigator.languages.map(getLanguageOf)];
  const language = candidates.find((name) => Object.hasOwn(LANGUAGE_NAMES, name)) ?? "en";
  for (;;) {
    try {
      catalogue = await (await fetch(new URL(`catalogues/${language}.json`, import.meta.url))).json();
      break;
    } catch {
      await sleep(RETRY_INTERVAL_MS);
    }
  }
  locale = navigator.languages.find((name) => getLanguageOf(name) === language) ?? language;
  document.documentElement.lang = locale;
}

/** @param {string} language */
export async function setLanguage(language) {
  localStorage.setItem("language", language);
  await loadCatalogue();
  dispatchEvent(new Event("language"));
}

/**
 * Returns the message `key`, with its `{placeholders}` replaced. `values.count` selects the plural form, and
 * is formatted as a number. Other numbers are identifiers, and are not grouped.
 * @param {MessageKey} key
 * @param {Record<string, string | number | null>} values
 */
export function t(key, values = {}) {
  const message = catalogue[key] ?? key;
  const count = Number(values.count);
  const template =
    typeof message === "string"
      ? message
      : (message[new Intl.PluralRules(locale).select(count)] ?? message.other);
  return `${template}`.replace(/{(\w+)}/g, (_, name) =>
    name === "count" ? count.toLocaleString(locale) : `${values[name] ?? "–"}`,
  );
}

/**
 * Translates a name from an open set, such as a defect kind. Returns null for one that users have defined.
 * @param {"kind" | "log_action" | "reason"} group
 * @param {string} name
 */
export function findMessage(group, name) {
  const key = `${group}.${name}`;
  return Object.hasOwn(catalogue, key) ? t(/** @type {MessageKey} */ (key)) : null;
}

/** Returns the names that `findMessage` translates. @param {"kind"} group */
export const listMessageNames = (group) =>
  Object.keys(catalogue).flatMap((key) => (key.startsWith(`${group}.`) ? [key.slice(group.length + 1)] : []));
