// The training form. With ?job=, it is prefilled from that job. Its values are kept in the page's state.

import { findJson, getJson, sendJson } from "../api.js";
import { navigateTo } from "../navigation.js";
import { getPageState } from "../page-state.js";
import { describeTrainingEffect } from "../policy/retraining.js";
import { createDatasetSource } from "../train/dataset.js";
import { createEnvironmentSource } from "../train/environment.js";
import { createFileSource } from "../train/file.js";
import { copyDatasetRoles } from "../train/roles.js";
import { createCommonSettings } from "../train/settings.js";
import { getSubmittedForm, takeResubmission } from "../train/submissions.js";
import { createErrorBox, createForm, runAction, showConfirmDialog } from "../ui/actions.js";
import { h, replaceContent } from "../ui/dom.js";
import { createRadioGroup, omitUndefined } from "../ui/fields.js";
import { renderCard, renderHeading, renderNotice } from "../ui/layout.js";
import { explainParameters, revealParameter } from "../ui/parameters.js";

const SOURCES = [["file", "A file"], ["dataset", "A dataset"], ["env", "An environment"]];

export default async function renderTrainPage(query) {
  const pageState = getPageState();
  const [envs, datasets, { id: previousJobId, request, error: previousError }] =
    await Promise.all([getJson("envs", { limit: 1000 }), getJson("datasets", { limit: 1000 }), loadPreviousTraining(query)]);
  const initialRequest = request ?? { dataset: query.get("dataset") };
  if (pageState.isEmpty) initializeState(pageState, query, previousJobId, datasets.items);
  const common = createCommonSettings(pageState, initialRequest);
  // A source has a `node` and `getFields()`. It may have `prepare(policy)`, which resolves to false if the user cancels.
  const sourceFactories = {
    file: () => createFileSource(pageState, initialRequest, common.suggestName),
    dataset: () => createDatasetSource(pageState, initialRequest, datasets.items),
    env: () => createEnvironmentSource(pageState, initialRequest, envs.items),
  };
  let sourceName = pageState.get("source") ?? (initialRequest.dataset ? "dataset" : query.get("source") === "file" ? "file" : "env");
  let source = sourceFactories[sourceName]();
  const [sourcePanel, errors] = [h("div", source.node), createErrorBox()];
  const uploadButton = h("button", { type: "button", hidden: sourceName !== "file", onclick: () => runAction(form, errors, uploadWithoutTraining) },
    "Upload without training");

  function selectSource(name) {
    pageState.set("source", (sourceName = name));
    replaceContent(sourcePanel, (source = sourceFactories[name]()).node);
    replaceContent(errors);
    uploadButton.hidden = name !== "file";
  }

  async function uploadWithoutTraining() {
    await source.whenReady();
    if (![...source.node.querySelectorAll("input")].every((input) => input.reportValidity()) || !(await source.prepare())) return;
    navigateTo(`/datasets/${source.getFields().dataset}`, {}, `${pageState.file.name} was uploaded.`);
  }

  async function submitJob() {
    await source.whenReady?.();
    const body = omitUndefined([common.getFields(), source.getFields()].flatMap(Object.entries));
    if (!(await confirmRetrainingEffect(body)) || (await source.prepare?.(body.policy)) === false) return;
    const job = await sendJson("POST", "train", body);
    pageState.set("source", sourceName);
    pageState.set("needs_upload", false);
    getSubmittedForm(job.id).copyFrom(pageState);
    navigateTo(`/jobs/${job.id}`);
  }

  const isFileMissing = pageState.get("needs_upload") && !pageState.file;
  const explanation = previousError && !pageState.get("needs_upload") && explainParameters(previousError);
  const previousErrorNotice = explanation && renderNotice("bad", h("strong", "The previous job failed. "), explanation.text);
  const form = createForm(errors, submitJob,
    renderCard("Learn from", createRadioGroup("Learn from", SOURCES, sourceName, selectSource), sourcePanel),
    renderCard("Settings", null, common.node),
    errors,
    h("div.row", h("button.primary", "Start training"), uploadButton));
  const shouldResubmit = takeResubmission(previousJobId) && !isFileMissing;

  async function handleMount() {
    await source.whenReady?.();
    if (shouldResubmit) form.requestSubmit();
    else if (explanation) revealParameter(form, explanation.parameters, previousErrorNotice);
  }

  return h("div.stack.narrow", { onmounted: handleMount },
    renderHeading("Train a policy", "Say what to learn from. The service chooses whatever you leave blank."),
    previousErrorNotice,
    isFileMissing && renderNotice("warn", "Choose the file again. The dataset does not hold the values of the columns that were not used."),
    form);
}

/** The job of ?job=, or the version of ?policy=&version=, whose job record may have been deleted. */
async function loadPreviousTraining(query) {
  if (query.has("job")) return getJson(`jobs/${encodeURIComponent(query.get("job"))}`);
  if (!query.has("version")) return {};
  const { job, request } = await getJson(`policy/${encodeURIComponent(query.get("policy"))}/versions/${Number(query.get("version"))}`);
  return { id: job, request };
}

function initializeState(pageState, query, previousJobId, datasets) {
  if (query.has("job")) pageState.copyFrom(getSubmittedForm(previousJobId));
  // After a reload the file is gone, but its rows are in the dataset.
  if (pageState.get("source") === "file" && !pageState.file && !pageState.get("needs_upload")) pageState.set("source", "dataset");
  const dataset = query.get("source") === "file" && datasets.find(({ name }) => name === query.get("dataset"));
  if (dataset) copyDatasetRoles(dataset, pageState);
}

async function confirmRetrainingEffect(request) {
  const text = request.policy && describeTrainingEffect(await findJson(`policy/${request.policy}`), request);
  return !text || showConfirmDialog({ title: `The policy ${request.policy} retrains automatically`, text, confirmLabel: "Start training" });
}
