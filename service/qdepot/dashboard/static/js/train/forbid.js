// The editor for `forbid`: each rule is an action, and the conditions under which it is never served.

import { formatLabel } from "../format.js";
import { h, replaceContent } from "../ui/dom.js";
import { createSelect, createTextInput, formatLabelList, makeParameterError, parseLabel, parseLabelList } from "../ui/fields.js";
import { PARAMETER_LABELS } from "../ui/parameters.js";

const OPERATORS = [["is", "is"], ["in", "is one of"], ["gte", "≥"], ["gt", ">"], ["lte", "≤"], ["lt", "<"]];

export function createForbidEditor(pageState, initialRules = []) {
  // A draft is {action, conditions: [{feature, operator, value}]}, all as text.
  const drafts = pageState.get("forbid") ?? initialRules.map(toDraft);
  const list = h("div.stack");

  /** Applies `change` to the drafts, and focuses the control with `focusLabel`. */
  const createEditButton = (text, label, change, focusLabel) => h("button.link", { type: "button", "aria-label": label, onclick: () => {
    change();
    pageState.set("forbid", drafts);
    showRules();
    (list.querySelector(`[aria-label="${focusLabel}"]`) ?? list.lastElementChild.firstElementChild).focus();
  } }, text);

  function bindControl(control, draft, key) {
    control.value = draft[key];
    control.addEventListener("input", () => {
      draft[key] = control.value;
      pageState.set("forbid", drafts);
    });
    return control;
  }

  function renderRule(draft, ruleIndex) {
    const name = `Rule ${ruleIndex + 1}`;
    const createInput = (label, placeholder, owner, key) => bindControl(createTextInput({ required: key !== "value", placeholder, "aria-label": label }), owner, key);
    const renderCondition = (condition, index) => h("div.condition-row",
      h("span.muted", index ? "and" : "when"),
      createInput(`${name}, feature ${index + 1}`, "feature", condition, "feature"),
      bindControl(createSelect(OPERATORS, "", { "aria-label": `${name}, comparison ${index + 1}` }), condition, "operator"),
      createInput(`${name}, value ${index + 1}`, "value", condition, "value"),
      createEditButton("Remove", `${name}: remove condition ${index + 1}`, () => draft.conditions.splice(index, 1), `${name}, action`));
    const addCondition = () => draft.conditions.push({ feature: "", operator: "is", value: "" });
    return h("div.rule-editor",
      h("div.row", h("span.muted", "Never serve"), createInput(`${name}, action`, "action", draft, "action")),
      draft.conditions.map(renderCondition),
      h("div.row.spread",
        createEditButton("Add a condition", `${name}: add a condition`, addCondition, `${name}, feature ${draft.conditions.length + 1}`),
        createEditButton("Remove the rule", `Remove rule ${ruleIndex + 1}`, () => drafts.splice(ruleIndex, 1))));
  }

  function showRules() {
    const addRule = () => drafts.push({ action: "", conditions: [{ feature: "", operator: "is", value: "" }] });
    replaceContent(list, drafts.map(renderRule), h("div.row", createEditButton("Forbid an action", null, addRule, `Rule ${drafts.length + 1}, action`)));
  }

  showRules();
  return {
    node: h("fieldset.stack", { "data-parameter": "forbid" }, h("legend", PARAMETER_LABELS.forbid),
      h("small.muted", "The rules hold in planning, serving and exploration. A state with one unnamed feature is called state."), list),
    hasValue: () => drafts.length > 0,
    getValue: () => (drafts.length ? drafts.map(toRule) : undefined),
  };
}

function toDraft({ action, when = {} }) {
  const conditions = Object.entries(when).flatMap(([feature, condition]) => (typeof condition === "object"
    ? Object.entries(condition).filter(([, value]) => value !== null)
      .map(([operator, value]) => toConditionDraft(feature, operator, value))
    : toConditionDraft(feature, "in", [condition])));
  return { action: formatLabel(action), conditions };
}

function toConditionDraft(feature, operator, value) {
  if (operator !== "in") return { feature, operator, value: String(value) };
  return value.length > 1 ? { feature, operator, value: formatLabelList(value) } : { feature, operator: "is", value: String(value[0]) };
}

function toRule({ action, conditions }) {
  const when = new Map();
  for (const { feature, operator, value } of conditions) {
    const [name, key] = [feature.trim(), operator === "is" ? "in" : operator];
    if (when.get(name)?.[key] !== undefined) throw makeParameterError("forbid", `A rule has the same comparison twice for “${name}”. Keep one.`);
    when.set(name, { ...when.get(name), [key]: parseOperand(operator, value.trim()) });
  }
  return { action: parseLabel(action.trim(), "forbid"), when: Object.fromEntries(when) };
}

function parseOperand(operator, text) {
  if (operator === "is") return [text];
  if (operator === "in") return parseLabelList(text, "forbid");
  if (!text || !Number.isFinite(Number(text))) throw makeParameterError("forbid", `A rule compares with “${text}”, which must be a number, such as 0.6.`);
  return Number(text);
}
