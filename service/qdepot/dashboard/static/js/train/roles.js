// The roles that a file's columns can have: their initial guesses, and the upload parameters that they give.

import { getConstants } from "../api.js";
import { formatList } from "../format.js";
import { makeParameterError } from "../ui/fields.js";
import { PARAMETER_LABELS } from "../ui/parameters.js";

// The normalized column names that suggest a role, best first. They follow the role's own name, if the service matches that.
const ROLE_SYNONYMS = {
  action: ["decision", "treatment", "arm", "variant", "offer", "choice"],
  reward: ["profit", "margin", "revenue", "payoff", "converted", "conversion", "clicked", "click", "outcome"],
  episode: ["episodeid", "trajectory", "trajectoryid", "sessionid"],
  propensity: ["propensityscore", "pscore", "actionprobability", "actionprob"],
};
const ISO_TIMESTAMP = /^\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?$/;
const IDENTIFIER_NAME = /(^|[\s_.-])(id|uuid)$|[a-z]I[dD]$|^(unnamed: \d+|__index_level_\d+__|#qdepot.*)?$/;

/** Pairs of a role and its label, in the order of the labels. */
export const listRoleChoices = () => [...Object.entries(PARAMETER_LABELS).filter(([name]) => getConstants().column_roles.includes(name)), ["", "Not used"]];

/** The form shows a `done` column as `terminated`. */
export const toFormRole = (role) => (role === "done" ? "terminated" : role);
export const getRoleKey = (column) => `role:${column}`;

const isMultiColumnRole = (role) => getConstants().multi_column_roles.includes(role);
const normalizeName = (name) => name.toLowerCase().replace(/[\s_.-]+/g, "");
const isNextValueOf = (column, feature) => [`next${normalizeName(feature)}`, `${normalizeName(feature)}next`].includes(normalizeName(column));

/** Returns a role for each of `columns`, each {name, values}. */
export function guessRoles(columns) {
  const names = columns.map(({ name }) => normalizeName(name));
  const roles = columns.map(() => undefined);
  for (const [role, ownNames] of Map.groupBy(getConstants().default_name_roles, toFormRole)) {
    const suggestions = [...ownNames.map(normalizeName), ...(ROLE_SYNONYMS[role] ?? [])];
    const [first, ...others] = suggestions.map((name) => names.indexOf(name)).filter((index) => index >= 0);
    if (first !== undefined) roles[first] = role;
    // A second outcome must not become a feature.
    for (const index of others) roles[index] = role === "reward" ? "ignore" : "";
  }
  if (roles.includes("cost") && roles.includes("reward")) roles[roles.indexOf("cost")] = "ignore";
  const hasStateColumn = roles.includes("state");
  const isTimestamp = ({ name, values }) => normalizeName(name) === "timestamp" || (values.length > 0 && values.every((value) => ISO_TIMESTAMP.test(value)));
  const timeIndex = columns.findIndex((column, index) => !roles[index] && isTimestamp(column));
  const nextNames = new Set(names.flatMap((name) => [`next${name}`, `${name}next`]));
  return columns.map((column, index) => {
    if (roles[index] !== undefined) return roles[index];
    if (index === timeIndex) return "time";
    if (hasStateColumn || isTimestamp(column) || IDENTIFIER_NAME.test(column.name) || IDENTIFIER_NAME.test(column.name.toLowerCase())) return "";
    return nextNames.has(names[index]) ? "next_state" : "state";
  });
}

/** Returns the column names for each role that has any. */
export const groupColumns = (names, roles) => Object.groupBy(names, (_, index) => roles[index]);

/** Returns the query parameters of an upload. `guessedRoles` are those that the service might detect by itself. */
export function buildRoleParameters(names, roles, guessedRoles) {
  const { "": _, ...columnsByRole } = groupColumns(names, roles);
  checkRoles(columnsByRole);
  if (columnsByRole.next_state) columnsByRole.next_state = matchNextColumns(columnsByRole.state, columnsByRole.next_state);
  // An empty value keeps the service from mapping a column by its name.
  const detectable = getConstants().default_name_roles.filter((role) => names.some((name, index) =>
    (normalizeName(name) === normalizeName(role) && roles[index] !== toFormRole(role)) || (role === "next_state" && guessedRoles[index] === role)));
  const formatColumns = (role, columns) => (isMultiColumnRole(role) && columns.some((name) => /^\[|,/.test(name)) ? JSON.stringify(columns) : columns.join());
  return Object.fromEntries([
    ...detectable.map((role) => [role, ""]),
    ...Object.entries(columnsByRole).map(([role, columns]) => [role, formatColumns(role, columns)]),
  ]);
}

/** Saves the roles of an existing dataset's columns in `pageState`, for a file with the same columns. */
export function copyDatasetRoles(dataset, pageState) {
  for (const column of dataset.ignored_columns) pageState.set(getRoleKey(column), "");
  for (const [role, columns] of Object.entries(dataset.columns)) {
    for (const column of columns) pageState.set(getRoleKey(column), toFormRole(role));
  }
  pageState.set("source", "file");
  pageState.set("dataset_name", dataset.name);
  pageState.set("row_kind", dataset.one_step ? "decision" : "step");
  pageState.set("ordered", !dataset.one_step && !dataset.columns.next_state && !dataset.columns.episode);
}

function checkRoles(columnsByRole) {
  const required = [["state"], ["action"], ["reward", "cost"]].find((roles) => !roles.some((role) => columnsByRole[role]));
  if (required) throw makeParameterError(required[0], `Give a column the role ${required.map((role) => `“${PARAMETER_LABELS[role]}”`).join(" or ")}.`);
  for (const [role, columns] of Object.entries(columnsByRole)) {
    if (columns.length > 1 && !isMultiColumnRole(role)) {
      throw makeParameterError(role, `Only one column can have the role “${PARAMETER_LABELS[role]}”, and ${formatList(columns)} have it.`);
    }
  }
}

/** Orders `nextColumns` like `features`: by name where it matches, and otherwise in the file's order. */
function matchNextColumns(features, nextColumns) {
  if (features.length !== nextColumns.length) {
    if (Math.min(features.length, nextColumns.length) === 1) return nextColumns; // One column may hold a whole state.
    throw makeParameterError("next_state", `There are ${features.length} features and ${nextColumns.length} next values. Give each feature a next value, or none.`);
  }
  const matches = features.map((feature) => nextColumns.find((column) => isNextValueOf(column, feature)));
  const remaining = nextColumns.filter((column) => !matches.includes(column));
  return matches.map((column) => column ?? remaining.shift());
}
