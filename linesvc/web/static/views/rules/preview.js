// How draft rules would have sorted the recent parts, shown before they apply.

import { callApi } from "../../api/client.js";
import { formatNumber } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { createLazyImage } from "../../images/thumbnails.js";
import { createBadge, createHint, createNotice, createTable } from "../../ui/components.js";
import { showFormDialog } from "../../ui/dialogs.js";
import { h } from "../../ui/dom.js";
import { createField } from "../../ui/inputs.js";

const PREVIEW_TIMEOUT_MS = 120000;
const MAX_NOTE_LENGTH = 200;

/** @typedef {Schemas["RulesPreview"]} Preview */

/** @param {View} view @param {number} number @param {Rules} rules @param {(note: string) => Promise<unknown>} applyRules */
export async function showRulesPreview(view, number, rules, applyRules) {
  const preview = await callApi("post", "/api/recipes/{number}/rules/preview", {
    path: { number },
    body: { rules },
    timeoutMs: PREVIEW_TIMEOUT_MS,
  });
  if (view.signal.aborted) return;
  const { parts: count, changed: changedCount, skipped: skippedCount, changes } = preview;
  const noteInput = h("input", { maxLength: MAX_NOTE_LENGTH });
  const summary = count
    ? t("preview.summary", { count, changed: formatNumber(changedCount) })
    : t("preview.no_parts");
  const content = [
    createNotice(
      count ? "info" : "warning",
      h("b", summary),
      skippedCount > 0 && h("small.detail", t("preview.skipped", { count: skippedCount })),
    ),
    count > 0 &&
      h(".preview", createComparisonTable(preview), h(".grid.small", changes.map(createSortingThumbnail))),
    createField(t("preview.note"), noteInput),
    createHint(t("preview.effect")),
  ];
  const dialog = showFormDialog(t("preview.title"), content, t("preview.apply"), () =>
    applyRules(noteInput.value),
  );
  dialog.classList.add("wide");
}

/** @param {Preview} preview */
function createComparisonTable({ before, after }) {
  /** @type {[keyof Preview["before"], (name: string) => Child][]} */
  const groups = [
    ["verdicts", (name) => createBadge(/** @type {Outcome} */ (name))],
    ["qualities", (name) => `${t("field.quality")} ${name}`],
    ["calibres", (name) => `${t("field.calibre")} ${name}`],
    ["shades", (name) => `${t("field.shade")} ${name}`],
    ["lanes", (name) => `${t("field.lane")} ${name}`],
  ];
  const rows = groups.flatMap(([group, formatName]) => {
    const [countsBefore, countsAfter] = [before, after].map(
      (tally) => new Map(tally[group].map(([name, count]) => [`${name}`, count])),
    );
    return [...new Set([...countsBefore.keys(), ...countsAfter.keys()])].map((name) => {
      const [oldCount, newCount] = [countsBefore.get(name) ?? 0, countsAfter.get(name) ?? 0];
      return [
        formatName(name),
        formatNumber(oldCount),
        h(oldCount === newCount ? "span" : "b.changed", formatNumber(newCount)),
      ];
    });
  });
  return h(".numeric", createTable(["", t("preview.before"), t("preview.after")], rows));
}

/** @param {Preview["changes"][number]} change */
function createSortingThumbnail({ key, before, after }) {
  const description =
    after.verdict === "pass" ? after.quality : after.reason_code && t(`reason.${after.reason_code}`);
  return h(
    ".thumbnail",
    createLazyImage({ key }),
    h(
      ".caption",
      h("b.line", `${t("field.lane")} ${before.lane} → ${after.lane}`),
      h("small.line", description ?? t(`outcome.${after.verdict}`)),
    ),
  );
}
