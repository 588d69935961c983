// Input fields.

import { formatDecimal, parseDecimal } from "../i18n/format.js";
import { t } from "../i18n/messages.js";
import { h } from "./dom.js";

export const MAX_NAME_LENGTH = 60;

/** @param {string} label @param {Child} input */
export const createField = (label, input) => h("label.field", h("span", label), input);

/** @param {string} [value] */
export const createNameInput = (value) => h("input", { required: true, maxLength: MAX_NAME_LENGTH, value });

/**
 * @template T
 * @param {[value: T, text: string][]} options
 * @param {T | undefined} selectedValue
 * @param {(value: T) => unknown} onChange
 */
export function createSelect(options, selectedValue, onChange) {
  const optionElements = options.map(([value, text]) =>
    h("option", { value: `${value ?? ""}`, selected: value === selectedValue }, text),
  );
  const select = h("select", optionElements);
  select.onchange = () => onChange(options[select.selectedIndex][0]);
  return select;
}

/**
 * @typedef {{ min?: number, max?: number, isInteger?: boolean, required?: boolean, placeholder?: string }} NumberOptions
 */

/**
 * A text field, because a browser's number field may drop a decimal comma, and turn 1,5 into 15.
 * @param {number | null | undefined} value
 * @param {(value: number | null) => unknown} onInput called with valid values only; null if it is empty
 * @param {NumberOptions} options
 */
export function createNumberInput(
  value,
  onInput,
  { min = 0, max = Infinity, isInteger = false, ...properties } = {},
) {
  const inputMode = isInteger ? "numeric" : "decimal";
  const input = h("input.number", {
    value: formatDecimal(value),
    inputMode,
    autocomplete: "off",
    ...properties,
  });
  input.oninput = () => {
    const number = parseDecimal(input.value);
    const isValid =
      number === null ||
      (Number.isFinite(number) && number >= min && number <= max && (!isInteger || Number.isInteger(number)));
    const range = { min: formatDecimal(min), max: max === Infinity ? "∞" : formatDecimal(max) };
    const message = isInteger ? t("input.integer_range", range) : t("input.number_range", range);
    input.setCustomValidity(isValid ? "" : message);
    if (isValid) onInput(number);
  };
  return input;
}

/**
 * @template T
 * @param {string} label
 * @param {{ value: T, title: string, description: string }[]} options
 * @param {T} selectedValue
 * @param {(value: T) => unknown} onChange
 */
export function createRadioGroup(label, options, selectedValue, onChange) {
  const optionElements = options.map(({ value, title, description }) => {
    const input = h("input", {
      type: "radio",
      name: label,
      checked: value === selectedValue,
      onchange: () => onChange(value),
    });
    return h("label.option", input, h("span", h("b", title), h("small", description)));
  });
  return h(".field", { role: "radiogroup", ariaLabel: label }, h("span", label), optionElements);
}
