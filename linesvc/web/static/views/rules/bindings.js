// Inputs that edit one value of the draft rules in place.

import { isEngineer } from "../../api/session.js";
import { t } from "../../i18n/messages.js";
import { createButton, createIconButton } from "../../ui/actions.js";
import { createTable } from "../../ui/components.js";
import { h } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { createNameInput, createNumberInput, createSelect } from "../../ui/inputs.js";

/**
 * @typedef {object} EditorContext
 * @property {View} view
 * @property {Recipe} recipe
 * @property {string[]} grades
 * @property {Rules} rules the draft
 * @property {number | null} calibratedScale
 * @property {() => void} saveDraft
 * @property {() => void} renderSection also saves the draft
 */

export const MAX_SENSITIVITY = 4;
/** @type {import("../../ui/inputs.js").NumberOptions} */
export const REGISTER_OPTIONS = { min: 1, max: 65535, isInteger: true };

/**
 * @template {string | number} K
 * @param {EditorContext} context
 * @param {{ [key in K]?: number | null }} target
 * @param {K} key
 * @param {import("../../ui/inputs.js").NumberOptions} [options]
 */
export const bindNumber = (context, target, key, options) =>
  createNumberInput(target[key], (value) => ((target[key] = value), context.saveDraft()), options);

/** @param {EditorContext} context @param {{ name?: string | null }} target @param {boolean} required */
export function bindName(context, target, required) {
  const input = Object.assign(createNameInput(target.name ?? ""), { required });
  input.oninput = () => ((target.name = input.value || null), context.saveDraft());
  return input;
}

/**
 * Offers "any" as null, the `values`, and the current value even if it is not among them.
 * @template {string} K
 * @template {string} V
 * @param {EditorContext} context
 * @param {{ [key in K]?: V | null }} target
 * @param {K} key
 * @param {readonly V[]} values
 * @param {(value: V) => string} formatValue
 */
export function bindChoice(context, target, key, values, formatValue = String) {
  const currentValue = /** @type {V | null} */ (target[key] ?? null);
  /** @type {[V | null, string][]} */
  const options = [...new Set([null, ...values, currentValue])].map((value) => [
    value,
    value === null ? t("common.any") : formatValue(value),
  ]);
  return createSelect(options, currentValue, (value) => ((target[key] = value), context.saveDraft()));
}

/** @template T @param {EditorContext} context @param {T[]} items @param {number} index */
export function createRowControls(context, items, index, isOrdered = false) {
  const removeItem = () => (items.splice(index, 1), context.renderSection());
  const moveItemUp = () => (items.splice(index - 1, 0, ...items.splice(index, 1)), context.renderSection());
  return (
    isEngineer() &&
    h(
      ".actions",
      isOrdered && index > 0 && createIconButton("up", t("common.move_up"), moveItemUp),
      createIconButton("remove", t("common.remove"), removeItem),
    )
  );
}

/** @template T @param {EditorContext} context @param {T[]} items @param {string} label @param {() => T} createItem */
export const createAddButton = (context, items, label, createItem) =>
  isEngineer() &&
  createButton(
    ".secondary.add",
    () => (items.push(createItem()), context.renderSection()),
    createIcon("plus"),
    label,
  );

/**
 * A table with a row of inputs for each item. Each input is labelled with its column's heading.
 * @template T
 * @param {EditorContext} context
 * @param {T[]} items
 * @param {[heading: string, createCell: (item: T, index: number) => HTMLElement][]} columns
 */
export function createRowEditor(context, items, columns, isOrdered = false) {
  const rows = items.map((item, index) => [
    ...columns.map(([heading, createCell]) => Object.assign(createCell(item, index), { ariaLabel: heading })),
    createRowControls(context, items, index, isOrdered),
  ]);
  return rows.length > 0 && h(".row-editor", createTable([...columns.map(([heading]) => heading), ""], rows));
}
