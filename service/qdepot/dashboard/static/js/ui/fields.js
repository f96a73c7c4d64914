// Labelled form controls.

import { parseJson, RequestError } from "../api.js";
import { h } from "./dom.js";
import { PARAMETER_LABELS } from "./parameters.js";

let idCounter = 0;

export function createField(label, control, hint) {
  const id = (control.id = `field-${++idCounter}`);
  if (hint) control.setAttribute("aria-describedby", `${id}-hint`);
  const children = [h("label", { for: id }, label), control];
  const isCheckbox = ["checkbox", "radio"].includes(control.type);
  return h(isCheckbox ? "div.field.check" : "div.field", isCheckbox ? children.reverse() : children, hint && h("small", { id: `${id}-hint` }, hint));
}

/** A field that sets the API parameter `name`, so that an error about that parameter can reveal it. */
export function createParameterField(name, control, hint) {
  control.dataset.parameter = name;
  return createField(PARAMETER_LABELS[name], control, hint);
}

export const createTextInput = (attributes) =>
  h("input", { type: "text", autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

export const createNumberInput = (attributes) => h("input", { type: "number", step: "any", ...attributes });

export const createNameInput = (attributes) =>
  createTextInput({
    pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]*",
    maxlength: 128,
    title: "Letters, digits, '.', '_' and '-', starting with a letter or a digit",
    ...attributes,
  });

/** `choices` are pairs of a value and its text. */
export const createSelect = (choices, selectedValue, attributes = {}) =>
  h("select", attributes, choices.map(([value, text]) => h("option", { value, selected: value === selectedValue }, text)));

/** A segmented radio group, which calls `onChange` with the selected value. */
export function createRadioGroup(label, choices, selectedValue, onChange) {
  const name = `segments-${++idCounter}`;
  const createRadio = (value) => h("input", { type: "radio", name, checked: value === selectedValue, onchange: () => onChange(value) });
  return h("div.segments", { role: "radiogroup", "aria-label": label },
    choices.map(([value, text]) => h("label", createRadio(value), text)));
}

export function createDisclosure(summary, open, ...content) {
  const details = h("details", { open }, h("summary", summary), h("div.stack", content));
  // A closed section would hide the invalid control that blocks submission.
  details.addEventListener("invalid", () => (details.open = true), true);
  return details;
}

/** A control's value, or undefined if it is blank. */
export function readValue(control) {
  const text = control.value.trim();
  if (!text) return undefined;
  if (control.type !== "number") return text;
  // A 64-bit seed does not fit a JavaScript number.
  return /^[1-9]\d*$/.test(text) && !Number.isSafeInteger(Number(text)) ? JSON.rawJSON(text) : Number(text);
}

/** The values of `controls`, by name, without the blank ones. */
export const readValues = (controls) => omitUndefined(Object.entries(controls).map(([name, control]) => [name, readValue(control)]));

export const omitUndefined = (entries) => Object.fromEntries(entries.filter(([, value]) => value !== undefined));

/** An error about the control of the parameter `name`. */
export const makeParameterError = (name, message) => new RequestError(message, 0, { parameters: [name] });

/** A label that starts with a bracket is a JSON array: an action with several features. */
export function parseLabel(text, name) {
  try {
    return text.startsWith("[") ? parseJson(text) : text;
  } catch {
    throw makeParameterError(name, `${PARAMETER_LABELS[name]}: “${text}” starts with a bracket, but is not a JSON array.`);
  }
}

/** Parses comma-separated labels, or a JSON array of them. */
export function parseLabelList(text, name) {
  const labels = parseLabel(text, name);
  return Array.isArray(labels) ? labels : text.split(",").map((label) => label.trim()).filter(Boolean);
}

/** The inverse of `parseLabelList`. */
export const formatLabelList = (labels) =>
  (labels.some((label) => typeof label === "object" || /^$|^\[|,/.test(label)) ? JSON.stringify(labels) : labels.join(", "));

export function readJson(control, label) {
  try {
    return control.value.trim() ? JSON.parse(control.value) : undefined;
  } catch (error) {
    throw new RequestError(`${label} must be JSON: ${error.message}.`);
  }
}
