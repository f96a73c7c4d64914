// The dialog that evaluates a version on a dataset.

import { canWrite, getJson, RequestError, sendJson } from "../api.js";
import { formatCount } from "../format.js";
import { navigateTo } from "../navigation.js";
import { createDialogButton } from "../ui/actions.js";
import { createField, createNumberInput, createParameterField, createSelect, createTextInput, readValues } from "../ui/fields.js";
import { createEndsSelect } from "../train/rows.js";

/** `fixedFields` has either `policy` and `version`, or `dataset`. The dialog asks for the other, and starts at `suggestedName`. */
export const createEvaluateButton = (text, fixedFields, suggestedName) =>
  canWrite() && createDialogButton(text, () => getDialogOptions(fixedFields, suggestedName));

async function getDialogOptions(fixedFields, suggestedName) {
  const { items } = await getJson(fixedFields.dataset ? "policies" : "datasets", { limit: 1000 });
  if (!items.length) throw new RequestError(fixedFields.dataset ? "There is no policy to evaluate yet." : "There is no dataset yet. Upload a file first.");
  const choices = items.map(({ id, name, rows }) => (id ? [id, id] : [name, `${name} (${formatCount(rows, "row")})`]));
  const choice = createSelect([["", "Choose…"], ...choices], suggestedName, { required: true });
  const controls = {
    ...(fixedFields.dataset ? { policy: choice, version: createTextInput({ placeholder: "live" }) } : { dataset: choice }),
    gamma: createNumberInput({ min: 0, max: 1, placeholder: "As in training" }),
    ends: createEndsSelect("As in training"),
  };
  const { version, ...parameterControls } = controls;
  const fields = Object.entries(parameterControls).map(([name, control]) => createParameterField(name, control));
  if (version) fields.splice(1, 0, createField("Version", version, "A number or an alias."));
  return {
    title: fixedFields.dataset ? `Evaluate a version on ${fixedFields.dataset}` : `Evaluate version ${fixedFields.version}`,
    text: "A job estimates what the version would earn on the dataset's rows. It stores no version.",
    confirmLabel: "Evaluate",
    fields,
    action: async () => navigateTo(`/jobs/${(await sendJson("POST", "evaluate", { ...fixedFields, ...readValues(controls) })).id}`),
  };
}
