// The sections of the rules editor, apart from the regions.

import { formatDecimal } from "../../i18n/format.js";
import { getLocale, listMessageNames, t } from "../../i18n/messages.js";
import { formatKind } from "../../i18n/verdicts.js";
import { createHint } from "../../ui/components.js";
import { h } from "../../ui/dom.js";
import { createField, createNumberInput } from "../../ui/inputs.js";
import {
  MAX_SENSITIVITY,
  REGISTER_OPTIONS,
  bindChoice,
  bindName,
  bindNumber,
  createAddButton,
  createRowControls,
  createRowEditor,
} from "./bindings.js";

const ZONES = /** @type {const} */ (["face", "edge", "corner"]);

const MIN_KIND_SENSITIVITY = 0.1;
const DEFAULT_MAX_AREA_MM2 = 4;
const DEFAULT_MAX_AREA_PX = 50;

/** @typedef {import("./bindings.js").EditorContext} EditorContext */

/** The kinds that a model can name by itself, and those of the product's labels. @param {EditorContext} context */
const listKinds = ({ recipe }) =>
  [...new Set([...recipe.kinds, ...listMessageNames("kind").map((name) => name.replaceAll("_", " "))])]
    .filter((kind) => kind !== "good")
    .sort((a, b) => formatKind(a).localeCompare(formatKind(b), getLocale()));

/** @param {EditorContext} context @param {Rules["defects"]["allow"]} allowances */
function createAllowanceEditor(context, allowances) {
  const hasScale = Boolean(context.rules.mm_per_pixel ?? context.calibratedScale);
  const hasColumn = (/** @type {"max_area_px" | "max_strength"} */ key) =>
    allowances.some((allowance) => allowance[key] != null);
  /** @type {[string, (allowance: Rules["defects"]["allow"][number]) => HTMLElement][]} */
  const columns = [
    [t("field.kind"), (item) => bindChoice(context, item, "kind", listKinds(context), formatKind)],
    [
      t("rules.zone"),
      (item) =>
        bindChoice(context, item, "zone", ZONES, (/** @type {(typeof ZONES)[number]} */ zone) =>
          t(`zone.${zone}`),
        ),
    ],
    [t("rules.max_area", { unit: "mm²" }), (item) => bindNumber(context, item, "max_area_mm2")],
    [t("rules.max_length"), (item) => bindNumber(context, item, "max_length_mm")],
  ];
  if (!hasScale || hasColumn("max_area_px"))
    columns.push([
      t("rules.max_area", { unit: "px" }),
      (item) => bindNumber(context, item, "max_area_px", { min: 1, isInteger: true }),
    ]);
  if (hasColumn("max_strength"))
    columns.push([t("rules.max_score"), (item) => bindNumber(context, item, "max_strength")]);
  columns.push([
    t("rules.max_count"),
    (item) => bindNumber(context, item, "count", { min: 1, isInteger: true, required: true }),
  ]);
  const createAllowance = () => ({
    count: 1,
    ...(hasScale ? { max_area_mm2: DEFAULT_MAX_AREA_MM2 } : { max_area_px: DEFAULT_MAX_AREA_PX }),
  });
  return [
    createRowEditor(context, allowances, columns),
    createAddButton(context, allowances, t("rules.allow_defect"), createAllowance),
  ];
}

/** @param {EditorContext} context */
export function createQualitySection(context) {
  const { quality: classes, defects, lanes } = context.rules;
  const classEditors = classes.map((quality, index) =>
    h(
      ".group",
      h(
        ".action-bar",
        h("b.number-badge", index + 1),
        createField(t("rules.class_name"), bindName(context, quality, true)),
        createField(
          t("field.lane"),
          bindNumber(context, quality, "lane", { ...REGISTER_OPTIONS, placeholder: `${lanes.passed}` }),
        ),
        h(".spacer"),
        createRowControls(context, classes, index, true),
      ),
      createAllowanceEditor(context, quality.allow),
    ),
  );
  return [
    createHint(t("rules.quality_hint")),
    classEditors,
    createAddButton(context, classes, t("rules.add_class"), () => ({ name: "", lane: null, allow: [] })),
    h(".group", h("h3", t("rules.always_allowed")), createAllowanceEditor(context, defects.allow)),
  ];
}

/** @param {EditorContext} context */
export function createSizeSection(context) {
  const { rules, calibratedScale } = context;
  const { size } = rules;
  /** @type {(number | null)[]} */
  const nominalSize = [...(size.nominal_mm ?? [null, null])];
  const nominalInputs = nominalSize.map((value, index) =>
    createNumberInput(value, (newValue) => {
      nominalSize[index] = newValue;
      const [length, width] = nominalSize;
      size.nominal_mm = length && width ? [length, width] : null;
      for (const input of nominalInputs) input.required = Boolean(length || width);
      context.saveDraft();
    }),
  );
  const scaleOptions = {
    placeholder: formatDecimal(calibratedScale && Number(calibratedScale.toPrecision(5))),
  };
  /** @type {[string, (calibre: Schemas["Calibre"], index: number) => HTMLElement][]} */
  const calibreColumns = [
    [t("field.calibre"), (_, index) => h("b", index + 1)],
    [t("rules.from_length"), (calibre) => bindNumber(context, calibre, "min_mm", { required: true })],
    [t("rules.to_length"), (calibre) => bindNumber(context, calibre, "max_mm", { required: true })],
  ];
  const createCalibre = () => {
    const start = size.calibres.at(-1)?.max_mm ?? Math.max(...(size.nominal_mm ?? [2])) - 1;
    return { min_mm: start, max_mm: start + 1 };
  };
  return [
    createHint(t("rules.size_hint")),
    h(
      ".field-grid",
      createField(t("rules.length"), nominalInputs[0]),
      createField(t("rules.width"), nominalInputs[1]),
      createField(t("rules.tolerance"), bindNumber(context, size, "tolerance_mm")),
      createField(t("rules.straightness"), bindNumber(context, size, "straightness_mm")),
      createField(t("rules.rectangularity"), bindNumber(context, size, "rectangularity_mm")),
      createField(t("rules.scale"), bindNumber(context, rules, "mm_per_pixel", scaleOptions)),
    ),
    h(
      ".group",
      h("h3", t("report.calibres")),
      createRowEditor(context, size.calibres, calibreColumns),
      createAddButton(context, size.calibres, t("rules.add_calibre"), createCalibre),
    ),
  ];
}

/** @param {EditorContext} context */
export function createShadeSection(context) {
  const { shade, grade, defects } = context.rules;
  /** @type {[string, (colour: [number, number, number], index: number) => HTMLElement][]} */
  const classColumns = [
    [t("field.shade"), (_, index) => h("b", index + 1)],
    ["L*", (colour) => bindNumber(context, colour, 0, { max: 100, required: true })],
    ["a*", (colour) => bindNumber(context, colour, 1, { min: -128, max: 128, required: true })],
    ["b*", (colour) => bindNumber(context, colour, 2, { min: -128, max: 128, required: true })],
  ];
  /** @returns {[number, number, number]} */
  const createClass = () => [...(shade.classes.at(-1) ?? shade.reference ?? [50, 0, 0])];
  return [
    createHint(t("rules.shade_hint")),
    h(
      ".field-grid",
      createField(t("rules.shade_radius"), bindNumber(context, shade, "tolerance", { required: true })),
      createField(t("rules.shade_reject"), bindNumber(context, shade, "reject_beyond")),
      createField(t("rules.shade_drift"), bindNumber(context, shade, "drift_limit", { required: true })),
      createField(t("rules.light"), bindNumber(context, defects, "light_tolerance")),
      createField(
        t("rules.confidence"),
        bindNumber(context, grade, "confidence", { max: 1, required: true }),
      ),
    ),
    h(
      ".group",
      h("h3", t("report.shades")),
      createRowEditor(context, shade.classes, classColumns),
      createAddButton(context, shade.classes, t("rules.add_shade"), createClass),
    ),
  ];
}

/** @param {EditorContext} context */
export function createLaneSection(context) {
  const { lanes, quality: classes } = context.rules;
  const laneOptions = { ...REGISTER_OPTIONS, required: true };
  const matchOptions = { ...REGISTER_OPTIONS, placeholder: t("common.any") };
  /** @type {[string, (rule: Schemas["LaneRule"]) => HTMLElement][]} */
  const columns = [
    [
      t("field.quality"),
      (rule) =>
        bindChoice(
          context,
          rule,
          "quality",
          classes.map(({ name }) => name),
        ),
    ],
    [t("field.calibre"), (rule) => bindNumber(context, rule, "calibre", matchOptions)],
    [t("field.shade"), (rule) => bindNumber(context, rule, "shade", matchOptions)],
    [t("field.grade"), (rule) => bindChoice(context, rule, "grade", context.grades)],
    [t("field.lane"), (rule) => bindNumber(context, rule, "lane", laneOptions)],
  ];
  return [
    h(
      ".field-grid",
      createField(t("rules.lane_passed"), bindNumber(context, lanes, "passed", laneOptions)),
      createField(t("rules.lane_rejected"), bindNumber(context, lanes, "rejected", laneOptions)),
      createField(t("rules.lane_recheck"), bindNumber(context, lanes, "recheck", laneOptions)),
    ),
    h(
      ".group",
      h("h3", t("rules.lane_table")),
      createHint(t("rules.lane_hint")),
      createRowEditor(context, lanes.table, columns, true),
      createAddButton(context, lanes.table, t("rules.add_row"), () => ({ lane: lanes.passed })),
    ),
  ];
}

/** @param {EditorContext} context */
export function createSensitivitySection(context) {
  const { sensitivity } = context.rules.defects;
  const fields = [...new Set([...listKinds(context), ...Object.keys(sensitivity)])].map((kind) => {
    const setSensitivity = (/** @type {number | null} */ value) => {
      if (value === null) delete sensitivity[kind];
      else sensitivity[kind] = value;
      context.saveDraft();
    };
    const options = { min: MIN_KIND_SENSITIVITY, max: MAX_SENSITIVITY, placeholder: "1" };
    return createField(
      formatKind(kind),
      createNumberInput(Object.hasOwn(sensitivity, kind) ? sensitivity[kind] : null, setSensitivity, options),
    );
  });
  return [createHint(t("rules.sensitivity_hint")), h(".field-grid.dense", fields)];
}
