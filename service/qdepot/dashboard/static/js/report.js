// Renders a training report: a summary, confidence intervals and metrics.

import { ALGORITHM_LABELS, formatCount, formatDuration, formatEstimate, formatIdentifier, formatNumber, formatPercent, formatRounded, getMarginOfError, isDefined } from "./format.js";
import { h } from "./ui/dom.js";
import { createDisclosure } from "./ui/fields.js";
import { renderDefinitionList, renderNotice } from "./ui/layout.js";

const TERMS = {
  "Value": "The expected sum of rewards from the start. Each step's reward counts gamma times as much as that of the step before.",
  "±": "A 95% confidence interval.",
  "Logged behaviour": "What the decisions in the log earned, on the same scale as the value.",
  "Gain": "The value minus that of the logged behaviour. Both come from the same rows, so its interval can be narrower than theirs.",
  "Mean episode return": "The plain sum of an episode's rewards, with no discount.",
  "States with an action": "The others were never reached in training, so a query for one gets the fallback action or an error.",
  "Learned states": "The groups of rows that the tree tells apart. Neighbours with the same action are shown as one rule.",
  "Converged": "Whether more training would leave the table as it is.",
  "State-action coverage": "The share of all pairs of a state and an action that the log has. An action that was never logged in a state is not chosen there.",
  "Baseline action changed in": "The states in which the policy departs from the action that was logged most often.",
  "Low sample count in": "The states in which no action has 10 rows.",
  "Adjusted for": "What influenced both the logged actions and their rewards, and was therefore taken out of the estimates.",
  "Half-life": "The age at which a row counts half, since the rewards have drifted.",
};

export const isEvaluation = (job) => "version" in job.request;

export const formatPolicyValue = (report) => (report ? formatEstimate(report.value, report.value_error) : "–");

export const isOptimal = (report) =>
  isDefined(report?.value) && isDefined(report.optimal_value) && !report.value_error && !report.log &&
  report.optimal_value - report.value <= 1e-6 * Math.abs(report.optimal_value);

export function renderReport(report) {
  const [headline, detail] = summarizeReport(report);
  const metrics = [...listTrainingMetrics(report), ...(report.log ? listDatasetMetrics(report.log) : [])].filter(Boolean);
  const terms = ["Value", ...(report.value_error ? ["±"] : []), ...(report.log ? ["Logged behaviour", "Gain"] : []), ...metrics.map(([term]) => term)];
  return h("div.stack",
    h("div", h("p.verdict", headline), h("p.muted", detail)),
    isDefined(report.value) && isDefined(report.log?.logged_value) && renderConfidenceIntervals(report),
    renderDefinitionList(metrics),
    report.notes.map((note) => renderNotice("", note)),
    createDisclosure("What these terms mean", false, h("dl.terms", terms.filter((term) => term in TERMS).map((term) => [h("dt", term), h("dd", TERMS[term])]))));
}

function summarizeReport(report) {
  if (!isDefined(report.value)) return ["This policy could not be given a score.", "Its value from the start is not known."];
  const valueSentence = `Its value, the discounted return that it expects from the start, is ${formatPolicyValue(report)}`;
  if (isDefined(report.log?.logged_value)) return summarizeOfflineReport(report);
  if (isOptimal(report)) return ["No policy does better.", `${valueSentence}. That is the optimum.`];
  if (!isDefined(report.optimal_value)) {
    const detail = "That is the discounted return that it expects from the start. The optimum is not known.";
    return [`This policy's value is ${formatPolicyValue(report)}.`, detail];
  }
  const optimalityGap = report.optimal_value - report.value;
  const headline = optimalityGap <= getMarginOfError(report.value_error)
    ? "This policy is within the margin of error of the optimum."
    : `This policy is ${formatRounded(optimalityGap)} below the optimum.`;
  return [headline, `${valueSentence}. The optimum is ${formatNumber(report.optimal_value)}.`];
}

/** Versions from before the paired estimate have only the two values, whose errors are then treated as independent. */
function summarizeOfflineReport({ value, value_error, log }) {
  const improvement = log.improvement ?? value - log.logged_value;
  const standardError = log.improvement_error ?? Math.hypot(value_error ?? 0, log.logged_value_error ?? 0);
  const detail = `The gain is ${formatEstimate(improvement, standardError)}, estimated from the log. A canary or a holdout shows what really happens.`;
  if (Math.abs(improvement) <= getMarginOfError(standardError) + 1e-9 * Math.abs(value)) {
    return ["This policy does not differ significantly from the logged behaviour.", detail];
  }
  // A ratio means nothing if the logged value may be 0, or if the two values have different signs.
  const hasRatio = Math.abs(log.logged_value) > 3 * getMarginOfError(log.logged_value_error) && log.logged_value * (log.logged_value + improvement) > 0;
  const amount = hasRatio ? formatPercent(Math.abs(improvement / log.logged_value), 2) : formatRounded(Math.abs(improvement));
  return [`This policy should do ${improvement > 0 ? "better" : "worse"} than the logged behaviour, by about ${amount}.`, detail];
}

function renderConfidenceIntervals({ value, value_error, log }) {
  const rows = [["This policy", value, value_error], ["Logged behaviour", log.logged_value, log.logged_value_error]];
  const bounds = rows.flatMap(([, value, error]) => [value - getMarginOfError(error), value + getMarginOfError(error)]);
  const [low, high] = [Math.min(...bounds), Math.max(...bounds)];
  const toPercentOffset = (value) => `${high > low ? (100 * (value - low)) / (high - low) : 50}%`;
  return h("div.intervals", rows.map(([name, value, error], index) => [
    h("span", name),
    h(index ? "span.track" : "span.track.highlighted", { "--low": toPercentOffset(value - getMarginOfError(error)),
      "--mid": toPercentOffset(value), "--high": toPercentOffset(value + getMarginOfError(error)) }),
    h("strong", formatEstimate(value, error)),
  ]));
}

const listTrainingMetrics = (report) => [
  isDefined(report.mean_return) && ["Mean episode return", formatEstimate(report.mean_return, report.mean_return_error)],
  report.discretizer === "tree" && report.trained_states === report.states
    ? ["Learned states", formatNumber(report.states)]
    : ["States with an action", `${formatNumber(report.trained_states)} of ${formatNumber(report.states)}`],
  ["Method", [ALGORITHM_LABELS[report.algorithm] ?? formatIdentifier(report.algorithm), report.discretizer === "tree" && ", on learned rules"]],
  isDefined(report.converged) && ["Converged", report.converged ? "Yes" : "No"],
  report.steps > 0 && ["Steps", report.steps.toLocaleString("en")],
  ["Run time", formatDuration(report.seconds)],
];

const listDatasetMetrics = (log) => [
  ["Dataset size", formatCount(log.rows, "row")],
  ["State-action coverage", formatPercent(log.coverage)],
  isDefined(log.changed_states) && ["Baseline action changed in", formatCount(log.changed_states, "state")],
  log.thin_states > 0 && ["Low sample count in", formatCount(log.thin_states, "state")],
  log.adjusted_for?.length > 0 && ["Adjusted for", log.adjusted_for.join(", ")],
  isDefined(log.half_life) && ["Half-life", typeof log.half_life === "number" ? formatCount(Math.round(log.half_life), "row") : log.half_life],
  log.ignored_columns.length > 0 && ["Columns ignored", log.ignored_columns.join(", ")],
];
