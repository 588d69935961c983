// The regions of the rules editor, drawn on a recent part in its own coordinates.

import { callApi } from "../../api/client.js";
import { isEngineer } from "../../api/session.js";
import { t } from "../../i18n/messages.js";
import { getCaptureSource } from "../../images/cache.js";
import { createBoxOverlay } from "../../images/overlays.js";
import { ImagePane } from "../../images/pane.js";
import { ImageViewer } from "../../images/viewer.js";
import { createEmptyState, createHint } from "../../ui/components.js";
import { h, setChildren } from "../../ui/dom.js";
import { MAX_SENSITIVITY, bindName, bindNumber, createRowEditor } from "./bindings.js";

const CANDIDATE_COUNT = 20;
const FRACTION_STEP_COUNT = 10000;

/** @param {import("./bindings.js").EditorContext} context */
export function createRegionSection(context) {
  const { regions } = context.rules.defects;
  const viewerContainer = h(".viewer-container", h(".spinner"));
  const list = h(".stack");
  /** @type {ImagePane | undefined} */
  let pane;

  function renderRegions() {
    const editorContext = { ...context, renderSection: renderRegions };
    const rows = createRowEditor(editorContext, regions, [
      ["#", (_, index) => h("b", index + 1)],
      [t("common.name"), (region) => bindName(context, region, false)],
      [
        t("rules_section.sensitivity"),
        (region) => bindNumber(context, region, "sensitivity", { max: MAX_SENSITIVITY, required: true }),
      ],
    ]);
    setChildren(list, createHint(t("rules.region_hint")), rows);
    const overlays = regions.map(({ box }, index) =>
      createBoxOverlay(".annotated.region", box, { width: 1, height: 1 }, h("span", index + 1)),
    );
    if (pane) setChildren(pane.overlayLayer, overlays);
    context.saveDraft();
  }

  /** @param {Box} box */
  function addRegion(box) {
    const size = pane?.size;
    if (!size) return;
    const fractions = box.map(
      (value, index) =>
        Math.round((FRACTION_STEP_COUNT * value) / (index % 2 ? size.height : size.width)) /
        FRACTION_STEP_COUNT,
    );
    regions.push({ name: null, box: /** @type {Box} */ (fractions), sensitivity: 0 });
    renderRegions();
  }

  async function showRecentPart() {
    const path = { number: context.recipe.number };
    const captures = await context.view.loadData(() =>
      callApi("get", "/api/recipes/{number}/images", { path, query: { limit: CANDIDATE_COUNT } }),
    );
    const findByOutcome = (/** @type {Outcome} */ outcome) =>
      captures.find(({ verdict }) => verdict?.verdict === outcome);
    const capture = findByOutcome("pass") ?? findByOutcome("reject");
    if (!capture) return setChildren(viewerContainer, createEmptyState(t("rules.no_part")));
    const viewer = new ImageViewer(isEngineer());
    pane = new ImagePane(getCaptureSource("part", capture.key), "", false);
    setChildren(viewerContainer, viewer.element);
    viewer.setPanes([pane]);
    renderRegions();
    await viewer.loadPane(pane, addRegion);
  }

  renderRegions();
  showRecentPart();
  return h(".region-editor", viewerContainer, list);
}
