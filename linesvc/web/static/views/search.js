// Find view: searches captures, for example to label an escape that was found downstream.

import { callApi } from "../api/client.js";
import { fetchLineStatus } from "../api/line_status.js";
import { formatDateTime, formatInputTime, parseInputTime } from "../i18n/format.js";
import { t } from "../i18n/messages.js";
import { formatCaptureLabel, formatCaptureName, summarizeVerdict } from "../i18n/verdicts.js";
import { createThumbnailLink } from "../images/thumbnails.js";
import { createForm } from "../ui/actions.js";
import { createBadge, createCard, createEmptyState } from "../ui/components.js";
import { h, memoizeItems, setChildren } from "../ui/dom.js";
import { MAX_NAME_LENGTH, createField, createNumberInput, createSelect } from "../ui/inputs.js";
import { navigateTo, parseOptionalNumber } from "../ui/navigation.js";
import { Pager } from "../ui/paging.js";

const PAGE_SIZE = 18;
const END_OF_SECOND_S = 0.999;
const OUTCOMES = /** @type {const} */ (["pass", "reject", "uninspected"]);

/** @param {View} view */
export async function renderSearchView(view) {
  const { parameters } = view;
  const query = {
    before: parseOptionalNumber(parameters.before),
    plc_id: parseOptionalNumber(parameters.plc_id),
    lot: parameters.lot,
    verdict: OUTCOMES.find((outcome) => outcome === parameters.verdict),
  };
  const nextQuery = { ...query };
  const timeInput = h("input", {
    type: "datetime-local",
    step: "1",
    value: query.before ? formatInputTime(query.before) : "",
  });
  const lotInput = h("input", { maxLength: MAX_NAME_LENGTH, value: query.lot });
  /** @type {[Outcome | undefined, string][]} */
  const outcomeOptions = [undefined, ...OUTCOMES].map((outcome) => [
    outcome,
    t(outcome ? `outcome.${outcome}` : "common.any"),
  ]);
  const fields = [
    createField(t("find.before"), timeInput),
    createField(
      t("field.plc_id"),
      createNumberInput(query.plc_id, (value) => (nextQuery.plc_id = value ?? undefined), {
        isInteger: true,
      }),
    ),
    createField(t("field.lot"), lotInput),
    createField(
      t("field.verdict"),
      createSelect(outcomeOptions, query.verdict, (value) => (nextQuery.verdict = value)),
    ),
  ];
  const submitSearch = () => {
    const before = timeInput.value ? parseInputTime(timeInput.value) + END_OF_SECOND_S : null;
    navigateTo("find", { ...nextQuery, before, lot: lotInput.value || null });
  };
  const pager = new Pager(PAGE_SIZE);
  const grid = h(".grid");
  const renderResults = memoizeItems(createSearchResult);
  setChildren(
    view.root,
    h(".action-bar", createForm(fields, t("find.submit"), submitSearch), h(".spacer"), pager.element),
    createCard(t("find.results"), grid),
  );
  // A fixed end keeps new parts from shifting the pages.
  const before = query.before ?? (await view.loadData(fetchLineStatus)).time;
  view.followData(
    () =>
      pager.loadPage((range) => callApi("get", "/api/captures", { query: { ...query, before, ...range } })),
    (captures) =>
      setChildren(grid, captures.length ? renderResults(captures) : createEmptyState(t("find.no_match"))),
  );
}

/** @param {Capture} capture */
function createSearchResult(capture) {
  const { verdict } = capture;
  const labelText = formatCaptureLabel(capture);
  return createThumbnailLink(
    capture,
    verdict && [
      createBadge(verdict.verdict),
      h("b", verdict.plc_id == null ? formatCaptureName(capture) : `${t("field.plc_id")} ${verdict.plc_id}`),
      h("small.line", formatDateTime(verdict.time)),
      labelText ? h("small.line.label", labelText) : h("small.line", summarizeVerdict(verdict)),
    ],
  );
}
