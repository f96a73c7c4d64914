// A form that queries the action for a state, and the equivalent curl command.

import { buildUrl, getJson } from "../api.js";
import { formatCurlCommand } from "../curl.js";
import { formatCount, formatLabel, formatNumber } from "../format.js";
import { refreshPage } from "../navigation.js";
import { getPageState } from "../page-state.js";
import { createCopyButton, createErrorBox, createForm } from "../ui/actions.js";
import { h, replaceContent } from "../ui/dom.js";
import { createField, createNumberInput, createParameterField, createTextInput } from "../ui/fields.js";
import { renderCard, renderNotice } from "../ui/layout.js";

const MAX_RANKED_ACTIONS = 6;

/** Returns the `cards`, `selectState({features})` for the visualization to call, and `watchDecision(callback)`. */
export function createQueryPanel({ policy, version }, visualization, isLive) {
  const { features, example, horizon } = visualization;
  const [result, command, errors] = [h("div.stack.answer", { role: "status" }), h("pre"), createErrorBox()];
  const [path, pageState] = [`policy/${policy}/action`, getPageState()];
  const labels = features.map(({ name }, index) => name ?? (features.length > 1 ? `Feature ${index + 1}` : "State"));
  const inputs = features.map((_, index) =>
    pageState.bind(`state:${labels[index]}`, createTextInput({ value: example[0]?.features[index], oninput: showCommand })));
  const stepsLeft = horizon && createNumberInput({ min: 1, max: horizon, step: 1, required: true, value: visualization.steps_left, onchange: showStage });
  let [latestDecision, onDecision, shouldRevealResult] = [null, () => {}, false];

  const buildQuery = () => ({ state: formatQueryState(inputs.map((input) => input.value)), steps_left: stepsLeft?.value });

  function showCommand() {
    replaceContent(command, formatCurlCommand(buildUrl(path, { ...buildQuery(), version: isLive ? null : version })));
  }

  /** The visualization depends on the steps left too. */
  function showStage() {
    if (!stepsLeft.checkValidity()) return;
    pageState.set("steps_left", stepsLeft.valueAsNumber);
    refreshPage();
  }

  function showDecision(decision) {
    replaceContent(result, decision && renderDecision(decision, new Map(visualization.action_names)));
    onDecision((latestDecision = decision));
    if (shouldRevealResult) result.firstElementChild?.scrollIntoView({ block: "nearest" });
    shouldRevealResult = false;
  }

  async function submitQuery() {
    showCommand();
    const query = buildQuery();
    const decision = await getJson(path, { ...query, version, explain: true }).catch((error) => {
      showDecision(null);
      throw error;
    });
    // The inputs may have changed while the request was in flight.
    return buildQuery().state === query.state ? showDecision(decision) : submitQuery();
  }

  const fields = inputs.map((input, index) => createFeatureField(labels[index], input, features[index], index));
  const queryForm = createForm(errors, submitQuery,
    h(fields.length > 1 || horizon ? "div.fields.paired" : "div", fields, stepsLeft && createParameterField("steps_left", stepsLeft)),
    h("div.row", h("button.primary", "Ask")), errors, result);
  showCommand();
  if (example.length) queryForm.dispatchEvent(new Event("submit"));
  return {
    cards: [renderCard("Try a state", null, queryForm), renderCard("Call it", createCopyButton(command, "Copy the command"), command)],
    selectState(state) {
      inputs.forEach((input, index) => pageState.set(`state:${labels[index]}`, (input.value = state.features[index])));
      shouldRevealResult = true;
      queryForm.dispatchEvent(new Event("submit"));
    },
    watchDecision: (callback) => (onDecision = callback)(latestDecision),
  };
}

function createFeatureField(label, input, { labels, hint }, index) {
  const field = createField(label, input, hint);
  if (labels.length) {
    input.setAttribute("list", `feature-labels-${index}`);
    field.append(h("datalist", { id: `feature-labels-${index}` }, labels.map((value) => h("option", { value }))));
  }
  return field;
}

/** Comma-separated values, or a JSON array where they would be ambiguous. A blank value is null. */
function formatQueryState(texts) {
  if (texts.length === 1) return texts[0];
  const isPlain = texts.every((text) => text.trim() && !/^\s*[[({]|,/.test(text));
  return isPlain ? texts.join() : JSON.stringify(texts.map((text) => (text.trim() ? text : null)));
}

function renderDecision(decision, names) {
  if (decision.terminal) return h("p.muted", "This state is terminal, so it has no action.");
  const action = formatLabel(decision.action);
  const details = [
    decision.action_name && `action ${action}`,
    decision.fallback ? "the fallback, since this state was never trained on" : `value ${formatNumber(decision.value)}`,
  ];
  return [
    h("div.decision", h("strong", decision.action_name ?? action), h("span.muted", details.filter(Boolean).join(" · ")),
      decision.rule && h("small.muted", `Rule ${decision.rule.id}: ${decision.rule.when}`)),
    decision.extrapolated && renderNotice("warn", "This answer is extrapolated: the log had no such category, or no number near this one."),
    renderActionRanking(decision, names),
  ];
}

/** The actions with the highest Q-values. */
function renderActionRanking({ action, q_values, visits }, names) {
  const isChosen = ([key]) => Number(key === String(action));
  const knownQValues = Object.entries(q_values ?? {}).filter(([, value]) => value !== null);
  const topActions = knownQValues.sort((a, b) => b[1] - a[1] || isChosen(b) - isChosen(a)).slice(0, MAX_RANKED_ACTIONS);
  if (knownQValues.length < 2) return null;
  const hasVisits = topActions.some(([key]) => visits?.[key]);
  const renderRow = ([key, value]) =>
    h("tr", h("td", names.get(key) ?? key), h("td.figure", formatNumber(value)), hasVisits && h("td.figure.muted", formatNumber(visits[key])));
  return [
    h("table.compact", { "aria-label": "Actions by value" },
      h("thead", h("tr", h("th", "Action"), h("th.figure", "Value"), hasVisits && h("th.figure", "Visits"))),
      h("tbody", topActions.map(renderRow))),
    knownQValues.length > MAX_RANKED_ACTIONS && h("small.muted", `The best ${MAX_RANKED_ACTIONS} of ${formatCount(knownQValues.length, "action")}.`),
  ];
}
