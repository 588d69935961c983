// Hash-based navigation. main.js renders a view on each `hashchange` event.

import { buildQuery } from "../api/client.js";

/** @param {string} route @param {object} parameters */
export const getViewUrl = (route, parameters = {}) =>
  `#/${route}?${buildQuery(parameters)}`.replace(/\?$/, "");

/** Renders the view again if it is the current one. @param {string} route @param {object} [parameters] */
export function navigateTo(route, parameters) {
  const url = getViewUrl(route, parameters);
  if (location.hash === url) dispatchEvent(new Event("hashchange"));
  else location.hash = url;
}

/** @param {string | undefined} text a query parameter */
export const parseOptionalNumber = (text) =>
  text && Number.isFinite(Number(text)) ? Number(text) : undefined;
