// The training source for a file, which is previewed, and then uploaded as a dataset.

import { buildUrl, findJson, getJson } from "../api.js";
import { checkFileIsUnchanged, createFilePicker, previewFile, suggestName, uploadFile } from "../files.js";
import { formatCount } from "../format.js";
import { describeDatasetEffect } from "../policy/retraining.js";
import { createErrorBox, showConfirmDialog, showError } from "../ui/actions.js";
import { h, replaceContent } from "../ui/dom.js";
import { createDisclosure, createField, createNameInput, createSelect, makeParameterError, readValues } from "../ui/fields.js";
import { renderNotice } from "../ui/layout.js";
import { createFormatFields } from "./file-format.js";
import { createPreview } from "./preview.js";
import { createDatasetSettings } from "./rows.js";

const UPLOAD_METHODS = [["", "Choose…"], ["POST", "Add the file's rows to it"], ["PUT", "Replace its rows with the file's"]];

export function createFileSource(pageState, initialRequest, onNameSuggested) {
  const fileInput = createFilePicker(pageState, handleFileChange);
  const name = pageState.bind("dataset_name", createNameInput({ required: true, value: initialRequest.dataset }));
  const format = createFormatFields(pageState);
  const datasetSettings = createDatasetSettings(pageState, initialRequest, { asksForEnds: false });
  const [progress, previewPanel, errors] = [h("div", { role: "status" }), h("div"), createErrorBox()];
  const node = h("div.stack",
    createField("File", fileInput, "CSV, Excel, JSON, JSON Lines or Parquet, gzipped or not, with one decision in each row."),
    errors, previewPanel,
    createField("Dataset name", name, "The rows are kept under this name, so that you can add more later."),
    createDisclosure("File format", Object.keys(readValues(format.controls)).length > 0, format.node),
    datasetSettings.node, progress);
  let preview = null;
  let previewLoaded = loadPreview();
  format.controls.encoding.addEventListener("change", () => (previewLoaded = loadPreview()));

  function handleFileChange() {
    pageState.set("upload", undefined);
    replaceContent(progress);
    previewLoaded = loadPreview();
  }

  async function loadPreview() {
    const { file } = pageState;
    if (!file) return;
    for (const notice of node.querySelectorAll(".field-error")) notice.remove();
    try {
      const columns = await previewFile(file, readValues(format.controls).encoding);
      if (file !== pageState.file) return;
      updateSuggestedName(file, columns);
      preview = createPreview(columns, pageState, initialRequest.ends, datasetSettings.setFeatureNames);
      replaceContent(errors);
    } catch (error) {
      if (file !== pageState.file) return;
      preview = null;
      showError(errors, error);
    }
    replaceContent(previewPanel, preview?.node);
  }

  /** A corrected copy, which has the same columns, keeps the names. So does a name that the user typed. */
  function updateSuggestedName(file, columns) {
    const [header, previous] = [JSON.stringify(columns.map(({ name }) => name)), pageState.get("suggestion")];
    if (name.value && (name.value !== previous?.name || header === previous.header)) return;
    pageState.set("suggestion", { name: suggestName(file), header });
    pageState.set("dataset_name", (name.value = suggestName(file)));
    onNameSuggested(name.value, previous?.name);
  }

  /** Returns whether the file is in the dataset. Resubmitting the form does not upload it again. */
  async function ensureUploaded(policy) {
    const { file } = pageState;
    await checkFileIsUnchanged(file);
    const [datasetPath, parameters] = [`datasets/${name.value}`, { ...preview.buildParameters(), ...readValues(format.controls) }];
    const existing = await findJson(datasetPath);
    const upload = pageState.get("upload")?.generation === existing?.generation ? pageState.get("upload") : undefined;
    if (upload?.parameters === JSON.stringify(parameters)) return true;
    const method = await chooseUploadMethod(existing, upload, policy);
    if (!method) return false;
    replaceContent(progress, renderNotice("", `Uploading and checking ${file.name}…`));
    const { rows } = await uploadFile(method, buildUrl(datasetPath, { ...parameters, skip_retraining: existing && policy }), file)
      .finally(() => replaceContent(progress));
    const { generation } = await getJson(datasetPath);
    pageState.set("upload", { generation, rows, parameters: JSON.stringify(parameters), isWholeDataset: !existing || method === "PUT" });
    replaceContent(progress, renderNotice("good", `${name.value} holds ${formatCount(rows, "row")}.`));
    return true;
  }

  return {
    node,
    whenReady: () => previewLoaded,
    getFields: () => ({ dataset: name.value, ends: preview?.getEnds(), ...datasetSettings.getValue() }),
    async prepare(policy) {
      await previewLoaded;
      if (!preview) await (previewLoaded = loadPreview());
      if (!preview) throw makeParameterError("file", "The file could not be read. Correct it, and choose it again.");
      return ensureUploaded(policy);
    },
  };
}

/** Returns POST or PUT, or null if the user cancels. `upload` is this file's earlier upload into `existing`, if any. */
async function chooseUploadMethod(existing, upload, policy) {
  if (!existing) return "POST";
  const retrainingEffect = describeDatasetEffect(existing, "can start the retraining of", policy);
  // No row is lost by replacing a dataset that holds only this file.
  if (upload?.isWholeDataset && upload.rows === existing.rows && !retrainingEffect) return "PUT";
  const method = createSelect(UPLOAD_METHODS, "", { required: true });
  const isConfirmed = await showConfirmDialog({
    title: `The dataset ${existing.name} already exists`,
    text: [`It holds ${formatCount(existing.rows, "row")}${upload ? ", among them this file's with the earlier roles" : ""}.`, retrainingEffect],
    fields: createField("What to do", method),
    confirmLabel: "Upload",
  });
  return isConfirmed ? method.value : null;
}
