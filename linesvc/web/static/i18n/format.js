// Numbers in the user's locale, and times in the plant's time zone.

import { getLocale } from "./messages.js";

const MISSING_VALUE = "–";
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNIT_DURATIONS_S = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];

/** @type {Map<string, Intl.DateTimeFormat>} */
const dateFormatCache = new Map();
let timeZone = "UTC";

/** @param {string} name an IANA name */
export const setTimeZone = (name) => (timeZone = name);

/** @param {number | null | undefined} value @param {Intl.NumberFormatOptions} options */
const formatWithOptions = (value, options) =>
  value == null || !Number.isFinite(value) ? MISSING_VALUE : value.toLocaleString(getLocale(), options);

/** @param {number | null | undefined} value */
export const formatNumber = (value, decimalCount = 0) =>
  formatWithOptions(value, { minimumFractionDigits: decimalCount, maximumFractionDigits: decimalCount });

/** @param {number | null | undefined} fraction */
export const formatPercent = (fraction, decimalCount = 1) =>
  formatWithOptions(fraction, { style: "percent", minimumFractionDigits: decimalCount });

/** @param {number | null | undefined} score */
export const formatScore = (score) => formatNumber(score, 2);

/** @param {number | null | undefined} lengthMm */
export const formatLength = (lengthMm) => `${formatNumber(lengthMm, 1)}\u00a0mm`;

/** @param {number} count */
export const formatCompactNumber = (count) =>
  formatWithOptions(count, { notation: "compact", maximumSignificantDigits: count < 1000 ? 3 : 2 });

/** For an input field: no grouping, and no rounding. @param {number | null | undefined} value */
export const formatDecimal = (value) =>
  value == null ? "" : formatWithOptions(value, { useGrouping: false, maximumFractionDigits: 20 });

/** Accepts a decimal comma or point. Returns null for empty text. @param {string} text */
export const parseDecimal = (text) => (text.trim() ? Number(text.replace(",", ".")) : null);

/** @param {string} text */
export const capitalize = (text) => text.replace(/^./, (letter) => letter.toUpperCase());

/** @param {number} timestamp Unix seconds @param {Intl.DateTimeFormatOptions} options */
function formatTimestamp(timestamp, options, locale = getLocale()) {
  const key = JSON.stringify([locale, timeZone, options]);
  const format =
    dateFormatCache.get(key) ?? new Intl.DateTimeFormat(locale, { ...options, timeZone, hourCycle: "h23" });
  dateFormatCache.set(key, format);
  return format.format(1000 * timestamp);
}

/** @param {number} timestamp */
export const formatTime = (timestamp) => formatTimestamp(timestamp, { timeStyle: "medium" });
/** @param {number} timestamp */
export const formatShortTime = (timestamp) => formatTimestamp(timestamp, { timeStyle: "short" });
/** @param {number} timestamp */
export const formatDay = (timestamp) => formatTimestamp(timestamp, { day: "numeric", month: "short" });
/** @param {number} timestamp */
export const formatDate = (timestamp) => formatTimestamp(timestamp, { dateStyle: "medium" });
/** @param {number} timestamp */
export const formatDateTime = (timestamp) =>
  formatTimestamp(timestamp, { dateStyle: "medium", timeStyle: "medium" });
/** @param {number} timestamp */
export const formatShortDateTime = (timestamp) =>
  formatTimestamp(timestamp, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} ageS */
export function formatAge(ageS) {
  const [unit, durationS] = UNIT_DURATIONS_S.find(([, durationS]) => ageS >= durationS) ?? ["second", 1];
  const format = new Intl.RelativeTimeFormat(getLocale(), { style: "short" });
  return format.format(-Math.floor(Math.max(0, ageS) / durationS), unit);
}

/** Returns the value of a datetime-local input. The Swedish locale has ISO 8601's order. @param {number} timestamp */
export const formatInputTime = (timestamp) =>
  formatTimestamp(timestamp, { dateStyle: "short", timeStyle: "medium" }, "sv").replace(" ", "T");

/** The inverse of `formatInputTime`. @param {string} text */
export function parseInputTime(text) {
  const parseAsUtc = (/** @type {string} */ localText) => Date.parse(`${localText}Z`) / 1000;
  const getUtcOffsetS = (/** @type {number} */ timestamp) =>
    parseAsUtc(formatInputTime(timestamp)) - timestamp;
  const localTimestamp = parseAsUtc(text);
  // The second evaluation corrects the offset near a daylight-saving transition.
  return localTimestamp - getUtcOffsetS(localTimestamp - getUtcOffsetS(localTimestamp));
}
