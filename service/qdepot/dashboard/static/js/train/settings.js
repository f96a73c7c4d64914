// The training settings that all sources share.

import { RequestError } from "../api.js";
import { ALGORITHM_LABELS, formatLabel, isDefined } from "../format.js";
import { h } from "../ui/dom.js";
import {
  createDisclosure, createField, createNameInput, createNumberInput, createParameterField, createSelect, createTextInput,
  formatLabelList, parseLabel, parseLabelList, readJson, readValues,
} from "../ui/fields.js";
import { createForbidEditor } from "./forbid.js";
import { DATASET_FIELDS } from "./rows.js";

const PROMOTIONS = [["auto", "Unless it does worse"], ["always", "Always"], ["never", "Never: I will promote it myself"]];
// The request fields that other controls provide.
const OTHER_FIELDS = ["env", "env_args", "forbid", "columns", ...DATASET_FIELDS];
const EXTRA_FIELDS_LABEL = "Other fields";
const HINTS = {
  policy: "A name in use gets a new version. Blank generates a name.",
  gamma: "The weight of a reward one step later, 0 to 1.",
  horizon: "Plan for exactly this many decisions. Gamma is then 1 unless you set it.",
  actions: "The only actions that may be served, separated by commas. Blank allows all.",
  seed: "The same seed gives the same table.",
  steps: "A fixed budget. Blank trains until it converges.",
  episodes: "A budget of whole episodes, in place of steps.",
  fallback_action: "The action for an untrained state.",
};

export function createCommonSettings(pageState, initialRequest) {
  const createIntegerInput = (name, min) => createNumberInput({ min, step: 1, value: initialRequest[name] });
  const controls = pageState.bindAll({
    policy: createNameInput({ value: initialRequest.policy }),
    gamma: createNumberInput({ min: 0, max: 1, placeholder: "0.99", value: initialRequest.gamma }),
    promote: createSelect(PROMOTIONS, initialRequest.promote),
    horizon: createIntegerInput("horizon", 1),
    actions: createTextInput({ value: initialRequest.actions && formatLabelList(initialRequest.actions) }),
    algorithm: createSelect([["", "Let the service choose"], ...Object.entries(ALGORITHM_LABELS)], initialRequest.algorithm),
    seed: createIntegerInput("seed", 0),
    steps: createIntegerInput("steps", 1),
    episodes: createIntegerInput("episodes", 1),
    fallback_action: createTextInput({ value: isDefined(initialRequest.fallback_action) && formatLabel(initialRequest.fallback_action) }),
  });
  const forbid = createForbidEditor(pageState, initialRequest.forbid);
  const extraEntries = Object.entries(initialRequest).filter(([name]) => !(name in controls) && !OTHER_FIELDS.includes(name));
  const extraInput = pageState.bind("extra", h("textarea", { rows: 3, spellcheck: "false", placeholder: '{"alpha": 0.1, "timeout": 600}' },
    extraEntries.length > 0 && JSON.stringify(Object.fromEntries(extraEntries))));
  const renderFields = (...names) => h("div.fields", names.map((name) => createParameterField(name, controls[name], HINTS[name])));
  const hasValue = (...names) => names.some((name) => controls[name].value);

  return {
    node: h("div.stack",
      renderFields("policy", "gamma"),
      createParameterField("promote", controls.promote),
      createDisclosure("Horizon and constraints", hasValue("horizon", "actions") || forbid.hasValue(), renderFields("horizon", "actions"), forbid.node),
      createDisclosure("More settings", hasValue("algorithm", "steps", "episodes", "fallback_action") || Boolean(extraInput.value),
        renderFields("algorithm", "seed", "steps", "episodes", "fallback_action"),
        createField(EXTRA_FIELDS_LABEL, extraInput, "Any other fields of POST /train, as JSON."))),

    /** Sets the policy's name, unless the user has typed one. */
    suggestName(name, previousSuggestion = "") {
      if (["", previousSuggestion].includes(controls.policy.value)) pageState.set("policy", (controls.policy.value = name));
    },

    getFields() {
      const extra = readJson(extraInput, EXTRA_FIELDS_LABEL) ?? {};
      if (extra.constructor !== Object) throw new RequestError(`${EXTRA_FIELDS_LABEL} must be a JSON object, such as {"alpha": 0.1}.`);
      const { actions, fallback_action, ...values } = readValues(controls);
      return {
        ...extra,
        ...values,
        ...(actions && { actions: parseLabelList(actions, "actions") }),
        ...(fallback_action && { fallback_action: parseLabel(fallback_action, "fallback_action") }),
        ...(forbid.hasValue() && { forbid: forbid.getValue() }),
      };
    },
  };
}
