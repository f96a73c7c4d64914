// A file's first rows with a role for each column, and the questions that the roles leave open.

import { h } from "../ui/dom.js";
import { createDisclosure, createField, createParameterField, createSelect, makeParameterError } from "../ui/fields.js";
import { PARAMETER_LABELS } from "../ui/parameters.js";
import { renderTable } from "../ui/tables.js";
import { buildRoleParameters, getRoleKey, groupColumns, guessRoles, listRoleChoices } from "./roles.js";
import { createEndsSelect } from "./rows.js";

const ROW_KINDS = [
  ["decision", PARAMETER_LABELS.one_step, "Its reward is all that follows from it, as with an offer or a banner."],
  ["step", "A step of an episode", "The action also affects later rows, as with a reorder or a retry."],
];
const ROLE_DESCRIPTIONS = [
  ["Feature", "Known before the decision, and sent with each query."],
  ["Action", "What was decided."],
  ["Reward, Cost", "The outcome to maximise, or to minimise."],
  ["Episode id", "Equal for the steps of one episode."],
  ["Time", "A number or an ISO 8601 timestamp, so that drift can be adjusted for."],
  ["Propensity", "The probability with which the old rule chose that action."],
  ["Covariate", "Known before the decision, but not sent with queries. Training adjusts for it."],
  ["Ignored", "An outcome of the decision, or irrelevant. It is never read."],
  ["Next value of a feature", "The feature after the action. Without it, the next row of the episode gives it."],
  ["Step number", "The order of an episode's rows."],
  ["Episode ended, Recording cut off", "True in an episode's last row: nothing followed, or what followed is unknown."],
  ["Duration", "The time that the step took, by which later rewards are discounted."],
  ["Transition probability", "Makes the file a model, with one possible outcome in each row."],
  ["Not used", "Only checked for confounding. Its values are not stored."],
];
const NARROW_ROW_COUNT = 1;

/** `columns` are {name, values}. `onChange` is called with the names of the features. */
export function createPreview(columns, pageState, initialEnds, onChange) {
  const [names, guessedRoles, roleChoices] = [columns.map(({ name }) => name), guessRoles(columns), listRoleChoices()];
  const roleSelects = names.map((name, index) =>
    pageState.bind(getRoleKey(name), createSelect(roleChoices, guessedRoles[index], { "aria-label": `Role of ${name}`, onchange: updateQuestions })));
  const getRoles = () => roleSelects.map((select) => select.value);
  const kindRadios = ROW_KINDS.map(([value]) => h("input", { type: "radio", name: "row-kind", value, required: true,
    onchange: () => {
      pageState.set("row_kind", value);
      updateQuestions();
    } }));
  const ordered = pageState.bind("ordered", h("input", { type: "checkbox" }));
  const ends = pageState.bind("ends", createEndsSelect("Choose…", initialEnds));
  const orderedField = createParameterField("ordered", ordered, "They are one long episode, so each row is the next step. Otherwise, give a column the role “Episode id”.");
  const endsField = createParameterField("ends", ends, "No column says whether an episode ended, and the best action can depend on it.");
  const isOneStep = () => kindRadios[0].checked;

  function updateQuestions() {
    const { state = [], next_state, episode, terminated, truncated, probability } = groupColumns(names, getRoles());
    const kind = pageState.get("row_kind") ?? ((next_state || episode) && "step");
    for (const radio of kindRadios) radio.checked = radio.value === kind;
    orderedField.hidden = kind !== "step" || Boolean(next_state || episode);
    endsField.hidden = kind !== "step" || Boolean(terminated || probability || !(next_state || episode));
    // Without episode ids the service can usually tell, and says so if it cannot.
    ends.required = !endsField.hidden && Boolean(episode) && !truncated;
    ends.options[0].text = ends.required ? "Choose…" : "Infer it from the rows";
    onChange(state);
  }

  const rowIndices = [...(columns[0]?.values.keys() ?? [])];
  const table = renderTable("Columns and their first rows", [
    ["Column", (index) => h("span.name", names[index])],
    ...rowIndices.map((row) =>
      [`Row ${row + 1}`, (index) => h("code.sample", { title: columns[index].values[row] }, columns[index].values[row]), row < NARROW_ROW_COUNT ? "" : "wide"]),
    ["Role", (index) => roleSelects[index], "role"],
  ], [...names.keys()]);
  table.dataset.parameter = roleChoices.map(([role]) => role).join(" ");
  table.classList.add("compact");
  updateQuestions();
  return {
    node: h("div.stack",
      h("div", h("h3", "Columns"), h("p.muted", "The roles are guessed from the names. Check them: a feature must be known before the decision.")),
      table,
      createDisclosure("What the roles mean", false, h("dl.terms", ROLE_DESCRIPTIONS.map(([term, text]) => [h("dt", term), h("dd", text)]))),
      h("fieldset.stack", { "data-parameter": "one_step" }, h("legend", "What is a row?"),
        ROW_KINDS.map(([, label, hint], index) => createField(label, kindRadios[index], hint))),
      orderedField, endsField),
    getEnds: () => (endsField.hidden ? undefined : ends.value || undefined),
    buildParameters() {
      const parameters = buildRoleParameters(names, getRoles(), guessedRoles);
      if (!orderedField.hidden && !ordered.checked) {
        throw makeParameterError("ordered", `Say which rows follow each other: give a column the role “Episode id”, or check “${PARAMETER_LABELS.ordered}”.`);
      }
      return { ...parameters, one_step: isOneStep() || null, ordered: !orderedField.hidden || null };
    },
  };
}
