// The training settings that apply only to files and datasets.

import { h } from "../ui/dom.js";
import { createDisclosure, createNumberInput, createParameterField, createSelect, createTextInput, readValues } from "../ui/fields.js";
import { createBinsField } from "./bins.js";

const ENDS = [["terminated", "The episode was over (terminated)"], ["truncated", "Only the recording stopped (truncated)"]];
const DISCRETIZERS = [["", "Let the service choose"], ["tree", "Learn rules (tree)"], ["none", "One for each distinct value or bin (none)"]];
const HINTS = {
  ends: "For a log in which no column says whether an episode ended.",
  discretizer: "Rules suit numbers and many features.",
  max_leaves: "Blank chooses it on held-out rows.",
  half_life: "The age at which a row counts half: a number of rows, or a span such as 14d.",
  retrain_after: "Blank trains once.",
  keep_versions: "Blank keeps all.",
};

export const DATASET_FIELDS = ["dataset", "bins", ...Object.keys(HINTS)];

export const createEndsSelect = (blankText, selectedValue) => createSelect([["", blankText], ...ENDS], selectedValue);

export function createDatasetSettings(pageState, initialRequest, { asksForEnds = true, keyPrefix = "" } = {}) {
  const createCountInput = (name) => createNumberInput({ min: 1, step: 1, value: initialRequest[name] });
  const controls = pageState.bindAll({
    discretizer: createSelect(DISCRETIZERS, initialRequest.discretizer),
    max_leaves: createCountInput("max_leaves"),
    ...(asksForEnds && { ends: createEndsSelect("Infer it from the rows", initialRequest.ends) }),
    half_life: createTextInput({ value: initialRequest.half_life }),
    retrain_after: createCountInput("retrain_after"),
    keep_versions: createCountInput("keep_versions"),
  }, keyPrefix);
  const bins = createBinsField(pageState, `${keyPrefix}bins`, initialRequest.bins);
  const fields = Object.entries(controls).map(([name, control]) => createParameterField(name, control, HINTS[name]));
  return {
    node: createDisclosure("States, drift and retraining", bins.hasValue() || Object.keys(readValues(controls)).length > 0, h("div.fields", fields), bins.node),
    setFeatureNames: bins.setFeatureNames,
    getValue() {
      const values = readValues(controls);
      return { ...values, half_life: Number(values.half_life) || values.half_life, bins: bins.getValue() };
    },
  };
}
