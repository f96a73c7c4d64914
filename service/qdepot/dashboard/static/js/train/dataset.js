// The training source for an existing dataset.

import { RequestError } from "../api.js";
import { formatCount } from "../format.js";
import { h, replaceContent } from "../ui/dom.js";
import { createField, createSelect } from "../ui/fields.js";
import { createDatasetSettings } from "./rows.js";

export function createDatasetSource(pageState, initialRequest, datasets) {
  const choices = new Map(datasets.map(({ name, kind, rows }) => [name, `${name} (a ${kind} of ${formatCount(rows, "row")})`]));
  if (initialRequest.dataset && !choices.has(initialRequest.dataset)) choices.set(initialRequest.dataset, initialRequest.dataset);
  const datasetSelect = pageState.bind("dataset", createSelect([...choices], initialRequest.dataset, { onchange: showSettings }));
  const details = h("div");
  let datasetSettings;

  function showSettings() {
    const columns = datasets.find(({ name }) => name === datasetSelect.value)?.state_columns;
    const request = datasetSelect.value === initialRequest.dataset ? initialRequest : {};
    datasetSettings = createDatasetSettings(pageState, request, { keyPrefix: `${datasetSelect.value}:` });
    datasetSettings.setFeatureNames(columns?.map((name, index) => name ?? (columns.length > 1 ? String(index) : "state")));
    replaceContent(details, datasetSettings.node);
  }

  showSettings();
  return {
    node: choices.size ? h("div.stack", createField("Dataset", datasetSelect), details)
      : h("p.muted", "There are no datasets yet. Choose “A file” to upload one."),
    getFields() {
      if (!choices.size) throw new RequestError("There is no dataset to train on. Upload a file first.");
      return { dataset: datasetSelect.value, ...datasetSettings.getValue() };
    },
  };
}
