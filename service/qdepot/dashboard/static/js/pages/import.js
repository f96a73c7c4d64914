// Imports a Q-table or a policy from a file, as a new version.

import { buildUrl } from "../api.js";
import { createFilePicker, suggestName, uploadFile } from "../files.js";
import { formatCount } from "../format.js";
import { navigateTo } from "../navigation.js";
import { getPageState } from "../page-state.js";
import { createFormatFields } from "../train/file-format.js";
import { createErrorBox, createForm } from "../ui/actions.js";
import { h } from "../ui/dom.js";
import { createDisclosure, createField, createNameInput, createParameterField, createSelect, createTextInput, readValues } from "../ui/fields.js";
import { renderCard, renderHeading } from "../ui/layout.js";

const HINTS = {
  state: "The state's columns, separated by commas.",
  action: "The column that names each row's action.",
  value: "The column that has each row's Q-value.",
  actions: "The columns that each have one action's Q-values.",
  ignore: "The columns to leave out.",
  ignore_rows: "The rows to leave out, numbered from 1 below the header.",
};

export default function renderImportPage(query) {
  const pageState = getPageState();
  const policy = pageState.bind("policy", createNameInput({ required: true, value: query.get("policy") }));
  const fileInput = createFilePicker(pageState, () => pageState.set("policy", (policy.value ||= suggestName(pageState.file))));
  const format = createFormatFields(pageState);
  const layoutControls = pageState.bindAll({
    ...Object.fromEntries(Object.keys(HINTS).map((name) => [name, createTextInput()])),
    header: createSelect([["", "Detect"], ["true", "It names the columns (true)"], ["false", "It is a row like the others (false)"]]),
    transpose: createSelect([["", "Detect"], ["false", "Each row is a state (false)"], ["true", "Each column is a state (true)"]]),
    minimize: createSelect([["", "Detect"], ["false", "The highest number (false)"], ["true", "The lowest cost (true)"]]),
  });
  const keepsEveryRow = pageState.bind("keep_rows", h("input", { type: "checkbox" }));
  const hasNumberedStates = pageState.bind("numbered_states", h("input", { type: "checkbox" }));
  const readOptions = () => ({
    ...readValues({ ...layoutControls, ...format.controls }),
    ...(hasNumberedStates.checked && { state: "" }),
    ...(keepsEveryRow.checked && { ignore_rows: "" }),
  });
  const errors = createErrorBox();

  async function importTable() {
    const imported = await uploadFile("POST", buildUrl(`policy/${policy.value}/versions`, readOptions()), pageState.file);
    navigateTo(`/policies/${policy.value}`, { version: imported.version }, describeImport(imported));
  }

  return h("div.stack.narrow",
    renderHeading("Import a table", "Serve a Q-table or a policy that was made elsewhere."),
    createForm(errors, importTable,
      renderCard("Table", null, h("div.stack",
        createField("File", fileInput, "CSV, Excel, JSON, Parquet or NumPy: Q-values by state and action, or one action for each state."),
        createParameterField("policy", policy, "A name in use gets a new version, which you then promote."),
        createDisclosure("Columns and format", Object.keys(readOptions()).length > 0,
          h("p.muted", "These are needed only where the layout cannot be detected."),
          h("div.fields", Object.entries(layoutControls).map(([name, control]) => createParameterField(name, control, HINTS[name]))),
          createField("No feature: the states are the row numbers", hasNumberedStates),
          createField("Leave out no row: each is a state's", keepsEveryRow),
          format.node))),
      errors,
      h("div.row", h("button.primary", "Import"))));
}

function describeImport({ version, states, actions, layout }) {
  return [
    `Version ${version} was imported, with ${formatCount(states, "state")} and ${formatCount(actions, "action")}.`,
    layout.state.length > 0 && `The state was read from ${layout.state.join(", ")}.`,
    layout.action && `The action was read from ${layout.action}.`,
    layout.ignored.length > 0 && `Not used: ${layout.ignored.join(", ")}.`,
    layout.ignored_rows.length > 0 && `Rows left out: ${layout.ignored_rows.join(", ")}.`,
    layout.minimize && "The numbers were read as costs.",
  ].filter(Boolean).join(" ");
}
