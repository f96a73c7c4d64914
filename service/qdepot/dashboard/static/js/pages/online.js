// Starts online learning for a new or an existing policy, or changes a running loop.

import { findJson, getJson, sendJson } from "../api.js";
import { formatLabel, isDefined } from "../format.js";
import { navigateTo, refreshPage } from "../navigation.js";
import { getPageState } from "../page-state.js";
import { describeSchedule } from "../policy/retraining.js";
import { createErrorBox, createForm } from "../ui/actions.js";
import { announce } from "../ui/banners.js";
import { h } from "../ui/dom.js";
import {
  createField, createNameInput, createNumberInput, createParameterField, createSelect, createTextInput,
  formatLabelList, makeParameterError, parseLabel, parseLabelList, readValues,
} from "../ui/fields.js";
import { renderCard, renderHeading, renderNotice } from "../ui/layout.js";

const EXPLORATIONS = [["thompson", "Thompson sampling"], ["epsilon", "A fixed share at random"], ["none", "None"]];
const HINTS = {
  features: "What is known before each decision, separated by commas.",
  actions: "Separated by commas.",
  default_reward: "For a decision that gets no reward in time. Blank leaves those decisions out.",
  reward_timeout: "How long a reward may take to arrive.",
  holdout: "The share of decisions that keep the old rule, to measure the gain against.",
  baseline_action: "The old rule's action, unless each decision sends its own.",
  dataset: "Receives the decisions as rows. Blank uses the policy's name.",
  retrain_after: "Blank retrains as the dataset grows.",
};

const toPercent = (fraction) => Number((100 * fraction).toPrecision(12));
const toFraction = (percent) => Number((percent / 100).toPrecision(14));

export default async function renderOnlinePage(query) {
  const policy = query.has("policy") ? await getJson(`policy/${encodeURIComponent(query.get("policy"))}`) : null;
  const loadLoop = () => (policy ? findJson(`policy/${policy.id}/online`) : null);
  const loop = policy?.online ? await loadLoop() : null;
  const isNew = !loop && !policy?.versions.length;
  const controls = getPageState().bindAll({
    ...(!policy && { policy: createNameInput({ required: true }) }),
    ...(isNew && { features: createTextInput({ required: true, placeholder: "age, device" }) }),
    actions: createTextInput({ required: isNew, placeholder: isNew ? "none, coupon" : "Only new ones", value: loop && formatLabelList(loop.actions) }),
    default_reward: createNumberInput({ value: loop ? loop.default_reward : 0 }),
    reward_timeout: createNumberInput({ min: 0, required: true, value: loop?.reward_timeout ?? 600 }),
    holdout: createNumberInput({ min: 0, max: 100, placeholder: 0, value: loop?.holdout ? toPercent(loop.holdout) : null }),
    baseline_action: createTextInput({ value: isDefined(loop?.baseline_action) && formatLabel(loop.baseline_action) }),
    dataset: createNameInput({ value: loop?.dataset ?? policy?.retraining?.dataset }),
    retrain_after: createNumberInput({ min: 1, step: 1, value: loop?.retrain_after }),
    exploration: createSelect(EXPLORATIONS, loop?.exploration.epsilon === undefined ? loop?.exploration : "epsilon", { onchange: updateEpsilonField }),
  });
  const epsilon = getPageState().bind("epsilon", createNumberInput({ min: 0, max: 100, required: true, value: toPercent(loop?.exploration.epsilon ?? 0.1) }));
  const epsilonField = createField("Random actions (%)", epsilon);
  const errors = createErrorBox();

  function updateEpsilonField() {
    epsilonField.hidden = epsilon.disabled = controls.exploration.value !== "epsilon";
  }

  function buildConfig() {
    const { features, actions, default_reward, reward_timeout, holdout, baseline_action, dataset, retrain_after, exploration } = readValues(controls);
    return {
      ...loop,
      ...(features && { features: parseLabelList(features, "features") }),
      actions: actions && parseLabelList(actions, "actions"),
      default_reward: default_reward ?? null,
      holdout: toFraction(holdout ?? 0),
      baseline_action: baseline_action && parseLabel(baseline_action, "baseline_action"),
      exploration: exploration === "epsilon" ? { epsilon: toFraction(epsilon.valueAsNumber) } : exploration,
      reward_timeout, dataset, retrain_after,
    };
  }

  async function saveLoop() {
    const id = policy?.id ?? controls.policy.value;
    if (!policy && (await findJson(`policy/${id}`))) throw makeParameterError("policy", `${id} exists already. Start its online learning from its Results tab.`);
    if (JSON.stringify(await loadLoop()) !== JSON.stringify(loop)) {
      announce("warn", "Nothing was saved, because online learning was changed elsewhere. The form now has its current settings, with your edits.");
      return refreshPage();
    }
    await sendJson("PUT", `policy/${id}/online`, buildConfig());
    navigateTo(`/policies/${id}/results`);
  }

  updateEpsilonField();
  return h("div.stack.narrow",
    renderHeading(policy ? `Online learning for ${policy.id}` : "Learn online", "The service decides, records each decision, joins it with its reward, and retrains."),
    !loop && policy?.retraining && renderNotice("warn", `${policy.id} retrains ${describeSchedule(policy.retraining)}. Online learning replaces that retraining.`),
    createForm(errors, saveLoop,
      renderCard("Settings", null, h("div.fields", Object.entries(controls).map(([name, control]) => createParameterField(name, control, HINTS[name])), epsilonField)),
      errors,
      h("div.row", h("button.primary", loop ? "Save" : "Start online learning"))));
}
