// The labels of the controls that set API parameters. The service's errors are reworded in these terms.

import { h } from "./dom.js";

export const PARAMETER_LABELS = {
  policy: "Policy name",
  dataset: "Dataset",
  gamma: "Discount (gamma)",
  horizon: "Horizon",
  forbid: "Forbidden actions",
  actions: "Actions",
  promote: "Put it live",
  algorithm: "Algorithm",
  seed: "Seed",
  steps: "Steps",
  episodes: "Episodes",
  fallback_action: "Fallback action",
  bins: "Bin edges",
  ends: "Where an episode's rows stop",
  discretizer: "States",
  max_leaves: "Maximum number of rules",
  half_life: "Half-life",
  retrain_after: "Retrain after this many new rows",
  keep_versions: "Automatic versions to keep",
  decimal: "Decimal separator",
  encoding: "Text encoding",
  one_step: "A whole decision",
  ordered: "The rows are in order",
  header: "First row",
  transpose: "Orientation",
  minimize: "Best action",
  ignore_rows: "Rows to leave out",
  steps_left: "Steps left",
  features: "Features",
  default_reward: "Default reward",
  reward_timeout: "Reward timeout (seconds)",
  holdout: "Holdout (%)",
  baseline_action: "Baseline action",
  exploration: "Exploration",
  value: "Q-value",
  state: "Feature",
  action: "Action",
  reward: "Reward",
  cost: "Cost",
  episode: "Episode id",
  time: "Time",
  propensity: "Propensity",
  covariates: "Covariate",
  ignore: "Ignored",
  next_state: "Next value of a feature",
  step: "Step number",
  terminated: "Episode ended",
  truncated: "Recording cut off",
  duration: "Duration",
  probability: "Transition probability",
};

// Parameters whose names are also words of a sentence. They point to a control, and are not replaced.
const PLAIN_NAMES = ["bins", "gamma", "horizon", "forbid", "discretizer", "holdout"];
// A value that the service has quoted, a JSON member, a parameter with its value, or a name.
const TOKEN_PATTERN = /(?<!\w)'[^']*'|"(?<member>[a-z_]+)": (?<memberValue>"?\w+"?|\{.*?\]\})|(?<verb>\b[Ss]end (?=\?))?(?<![\w?])\??(?<assigned>[a-z_]+)=(?<value>(?:[^\s,.;)]|[,.](?=\S))*)|`?\b(?<name>[a-z_]+)\b`?/g;

/** Returns `detail` with each parameter replaced by its control's label, and those parameters' names, the most explicit first. */
export function explainParameters(detail) {
  const [explicitNames, plainNames] = [[], []];
  const text = detail.replace(TOKEN_PATTERN, (token, ...rest) => {
    const { verb, member, memberValue, assigned = member, value = memberValue?.replace(/^\{|["[\]]|\}$/g, ""), name = assigned } = rest.at(-1);
    if (!Object.hasOwn(PARAMETER_LABELS, name ?? "")) return token;
    if (!assigned && !/[`_]/.test(token)) {
      if (PLAIN_NAMES.includes(name)) plainNames.push(name);
      return token;
    }
    explicitNames.push(name);
    const isPlaceholder = !value || /^(NAME|COLUMN|true)S?$/.test(value);
    return `${verb?.replace("Send", "Set").replace("send", "set") ?? ""}“${PARAMETER_LABELS[name]}${isPlaceholder ? "" : `: ${value}`}”`;
  });
  return { text, parameters: [...explicitNames, ...plainNames] };
}

/** Opens and focuses the control of the first of `names` that `form` has, and repeats `notice` beside it. Returns whether there is one. */
export function revealParameter(form, names, notice) {
  const control = names.map((name) => form.querySelector(`[data-parameter~="${name}"]`)).find(Boolean);
  if (!control) return false;
  for (let section = control; (section = section.parentElement.closest("details")); ) section.open = true;
  const field = control.closest(".fields, .field, fieldset") ?? control;
  (field.parentElement.closest(".fields") ?? field).before(h("div.notice.bad.field-error", { "aria-hidden": "true" }, notice.textContent));
  (control.querySelector("input, select, button") ?? control).focus({ preventScroll: true });
  control.scrollIntoView({ block: "center" });
  return true;
}
