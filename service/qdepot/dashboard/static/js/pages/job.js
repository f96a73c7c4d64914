// The job page, which polls until the job finishes.

import { canWrite, getJson, sendJson } from "../api.js";
import { formatList, formatNumber, formatTrainingSource } from "../format.js";
import { pollWhileMounted } from "../navigation.js";
import { isEvaluation, renderReport } from "../report.js";
import { resubmitWithRole } from "../train/submissions.js";
import { createButton, createErrorBox } from "../ui/actions.js";
import { createLineChart } from "../ui/chart.js";
import { h, replaceContent } from "../ui/dom.js";
import { createDisclosure } from "../ui/fields.js";
import { renderAutomaticBadge, renderCard, renderHeading, renderNotice, renderStatusBadge, renderTime } from "../ui/layout.js";
import { explainParameters } from "../ui/parameters.js";
import { createLinearScale, createLogScale } from "../ui/scales.js";

const MAX_REQUEST_CHARACTERS = 5000;

const isUnfinished = (job) => ["queued", "running"].includes(job.status);

export default async function renderJobPage(_, id) {
  const [status, toolbar, resultPanel, curvePanel] = [h("span", { role: "status" }), h("div.row"), h("div.stack"), h("div")];
  const [errors, progressBar, progressLabel] = [createErrorBox(), h("progress", { "aria-label": "Progress" }), h("span.muted")];
  const cancelButton = canWrite() && createButton("Cancel job", errors, () => sendJson("POST", `jobs/${id}/cancel`));
  const rendered = {};

  async function updateJob() {
    const job = await getJson(`jobs/${id}`);
    const curve = await getJson(`jobs/${id}/curve`);
    if (job.progress) progressBar.value = job.progress;
    replaceContent(progressLabel, job.status === "queued" ? (job.error ?? "Waiting for a worker") : `${Math.floor(100 * job.progress)}%`);
    if (rendered.status !== job.status) {
      replaceContent(status, renderStatusBadge(job.status));
      replaceContent(toolbar, isUnfinished(job) ? cancelButton : renderFollowUpLinks(job));
      replaceContent(resultPanel, isUnfinished(job) ? h("div.card.progress.while-connected", progressBar, progressLabel) : renderResult(job));
    }
    if (rendered.curve !== JSON.stringify(curve)) replaceContent(curvePanel, renderCurveCard(curve));
    Object.assign(rendered, { status: job.status, curve: JSON.stringify(curve) });
    return job;
  }

  const job = await updateJob();
  const { dataset } = job.request;
  const page = h("div.stack",
    renderHeading(`${isEvaluation(job) ? "Evaluating" : "Training"} ${job.policy}`, [status, renderAutomaticBadge(job), " ",
      dataset ? h("a", { href: `#/datasets/${dataset}` }, dataset) : formatTrainingSource(job.request), " · submitted ", renderTime(job.created_at)], toolbar),
    errors, job.notes.map((note) => renderNotice("", note)), resultPanel, curvePanel, renderRequest(job));
  if (isUnfinished(job)) pollWhileMounted(page, 400, async () => isUnfinished(await updateJob()));
  return page;
}

function renderFollowUpLinks(job) {
  const canRepeat = canWrite() && !isEvaluation(job) && Boolean(job.request.env ?? job.request.dataset);
  const version = job.version ?? job.request.version;
  return [
    canRepeat && h(version ? "a.button" : "a.button.primary", { href: `#/train?job=${job.id}` }, "Change and train again"),
    version && h("a.button.primary", { href: `#/policies/${job.policy}?version=${version}` }, "See the policy"),
  ];
}

function renderResult(job) {
  if (job.status === "cancelled") return renderNotice("", "This job was cancelled, and made no version.");
  if (job.status === "failed") {
    const isSettleable = job.error_code === "confounded" && job.request.dataset && canWrite() && !isEvaluation(job);
    return isSettleable ? renderConfoundingCard(job)
      : renderNotice("bad", h("strong", `${isEvaluation(job) ? "Evaluation" : "Training"} failed. `), explainParameters(job.error).text);
  }
  const outcome = isEvaluation(job)
    ? renderNotice("", h("strong", `Version ${job.request.version} was evaluated on ${job.request.dataset}. `), "No version was stored.")
    : renderNotice(job.promoted ? "good" : "warn", h("strong", `Version ${job.version} ${job.promoted ? "went live" : "was saved, but did not go live"}. `), job.reason);
  return [outcome, renderCard("Result", null, renderReport(job.report))];
}

function renderConfoundingCard(job) {
  const { columns, role: suspectedRole } = job.error_details;
  const errors = createErrorBox();
  const renderOption = (title, text, buttonText, role) =>
    h("div.card.stack", h("h3", title), h("p.muted", text), createButton(buttonText, errors, () => resubmitWithRole(job, columns, role), "primary"));
  if (suspectedRole === "time") {
    return [
      renderNotice("bad", h("strong", "Training stopped, because the log may be out of order. "), job.error.split(" If it is the time")[0]),
      h("h2", `Is ${formatList(columns)} the time of the decision?`),
      h("div.options",
        renderOption("Yes", "Training sorts the rows by it, and follows the drift.", "Sort and train again", "time"),
        renderOption("No", "The rows are already in time order.", "Ignore and train again", "ignore")),
      errors,
    ];
  }
  return [
    renderNotice("bad", h("strong", "Training stopped, because the log may be confounded. "), job.error.split(" For what was known")[0]),
    h("h2", `When ${columns.length > 1 ? "were" : "was"} ${formatList(columns)} known?`),
    h("div.options",
      renderOption("Before the decision", "Training adjusts for it, as a covariate. Queries need not send it.", "Adjust and train again", "covariates"),
      renderOption("Only afterwards", "It is an outcome of the decision, so adjusting for it would be wrong.", "Ignore and train again", "ignore")),
    errors,
  ];
}

/** Returns null for a job without environment steps, such as value iteration. */
function renderCurveCard(curve) {
  const points = curve.points
    .filter((point) => point.value !== null)
    .map(({ steps, value }) => ({ x: steps, y: value, text: `${formatNumber(value)} after ${formatNumber(steps)} steps` }));
  if (!points.some((point) => point.x)) return null;
  const referenceLine = curve.optimal_value === null ? null : { y: curve.optimal_value, text: `Optimum ${formatNumber(curve.optimal_value)}` };
  const isLogarithmic = points[0].x > 0 && points.at(-1).x >= 100 * points[0].x;
  return renderCard("Learning curve", h("span.muted", "The policy's value as training goes on"), createLineChart({
    series: [{ points }],
    referenceLine,
    createXScale: isLogarithmic ? createLogScale : createLinearScale,
    xTitle: isLogarithmic ? "Steps (log scale)" : "Steps",
    yTitle: "Value",
  }));
}

function renderRequest(job) {
  const text = JSON.stringify(job.request, null, 2);
  const truncationNote = text.length > MAX_REQUEST_CHARACTERS && `\n… GET /jobs/${job.id} has the rest.`;
  return createDisclosure("The request", false, h("pre", text.slice(0, MAX_REQUEST_CHARACTERS), truncationNote));
}
