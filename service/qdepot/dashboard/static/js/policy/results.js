// What a policy earns online: the verdicts, alerts, and mean reward over time for each arm.

import { findJson } from "../api.js";
import { formatCount, formatDateTime, formatInterval, formatNumber, formatRounded, formatShare } from "../format.js";
import { pollWhileMounted } from "../navigation.js";
import { getPageState } from "../page-state.js";
import { createErrorBox, runAction } from "../ui/actions.js";
import { createLineChart } from "../ui/chart.js";
import { h, replaceContent } from "../ui/dom.js";
import { createSelect } from "../ui/fields.js";
import { renderCard, renderNotice } from "../ui/layout.js";
import { createTimeScale } from "../ui/scales.js";
import { renderTable } from "../ui/tables.js";

const POLL_INTERVAL_MS = 5000;
const MAX_LISTED_VERSIONS = 10;
const ARM_LABELS = { live: "Live", canary: "Canary", holdout: "Holdout" };
const ARM_PHRASES = { live: "the live policy", canary: "the canary", holdout: "the holdout" };
// The value is a period in seconds.
const PERIODS = [["", "All time"], ["3600", "Last hour"], ["86400", "Last day"], ["604800", "Last week"], ["2592000", "Last 30 days"]];

const SUMMARY_COLUMNS = [
  ["Decisions", (row) => formatNumber(row.decisions), "figure"],
  ["Mean reward", (row) => formatNumber(row.mean_reward), "figure"],
  ["95% interval", (row) => formatInterval(row.interval), "figure.wrapping"],
];

/** Returns null if the policy has never learned online. */
export async function renderResults(policy) {
  const [content, errors] = [h("div.stack"), createErrorBox()];
  const period = getPageState().bind("period", createSelect(PERIODS, "", { "aria-label": "Period", onchange: () => runAction(content, errors, updateResults) }));
  let renderedSnapshot;

  async function updateResults() {
    const seconds = period.value;
    const results = await findJson(`policy/${policy.id}/results`, { since: seconds ? Math.floor(Date.now() / 1000 - seconds) : null });
    const snapshot = JSON.stringify(results);
    if (results && snapshot !== renderedSnapshot && seconds === period.value) {
      renderedSnapshot = snapshot;
      replaceContent(content, renderCards(policy, results, period));
    }
    return results;
  }

  const results = await updateResults();
  if (!results || !(policy.online || period.value || results.pending || results.arms.some((arm) => arm.decisions))) return null;
  const node = h("div.stack", errors, content);
  pollWhileMounted(node, POLL_INTERVAL_MS, updateResults);
  return node;
}

function renderCards(policy, { arms, comparisons, versions, series, pending, alerts }, period) {
  const activeArms = arms.filter((arm) => arm.decisions > 0);
  const canary = policy.aliases.live?.canary;
  const canaryComparison = comparisons.find(({ treatment, treatment_version }) => treatment === "canary" && treatment_version === canary?.version);
  const hasEpisodes = activeArms.some((arm) => arm.episodes !== arm.decisions);
  const armColumns = [["Arm", ({ arm }) => ARM_LABELS[arm]], ...SUMMARY_COLUMNS, hasEpisodes && ["Per episode", (row) => formatNumber(row.mean_return), "figure.wide"]];
  const versionColumns = [["Version", ({ version, arm }) => (version ? `v${version}${arm === "canary" ? " as canary" : ""}` : "Before the first")], ...SUMMARY_COLUMNS];
  const unit = hasEpisodes ? "episode" : "decision";
  return [
    alerts.map(({ detail }) => renderNotice("bad", h("strong", "Alert. "), detail)),
    canary?.auto && renderCanaryProgress(canary, canaryComparison),
    renderCard("What it earns", period, h("div.stack",
      activeArms.length ? comparisons.map((comparison) => renderVerdict(comparison, unit, canary)) : h("p.verdict", "No decision has a reward yet."),
      activeArms.length > 0 && !comparisons.length && h("p.muted", "There is nothing to compare with. A holdout or a canary gives a verdict."),
      comparisons.some(({ interval }) => interval) &&
        h("small.muted", "The 95% interval of a difference stays valid however often you look, so it is wider than the arms' own intervals suggest."),
      renderRewardChart(series),
      activeArms.length > 0 && renderTable("Arms", armColumns, activeArms),
      pending > 0 && h("small.muted", `Waiting for a reward or a timeout: ${formatCount(pending, "decision")}.`))),
    versions.length > 0 && renderCard("By version", h("span.muted", "Versions served at different times are not a fair comparison"),
      renderTable("Results by version", versionColumns, versions.slice(0, MAX_LISTED_VERSIONS))),
  ];
}

function renderVerdict({ treatment, control, difference, interval, verdict, decisions, note, treatment_version, control_version }, unit, canary) {
  const hasEnded = treatment === "canary" && treatment_version !== canary?.version;
  const subject = hasEnded ? `as a canary, version ${treatment_version}` : treatment_version ? `the canary (version ${treatment_version})` : ARM_PHRASES[treatment];
  const [verb, baseline] = hasEnded ? ["earned", `version ${control_version}`] : ["earns", ARM_PHRASES[control]];
  const inconclusiveSentence = hasEnded
    ? `${subject} did not differ significantly from ${baseline}.` : `it is too early to tell whether ${subject} earns more than ${baseline}.`;
  const sentence = verdict === "inconclusive" ? inconclusiveSentence
    : `${subject} ${verb} ${formatRounded(Math.abs(difference))} ${verdict === "better" ? "more" : "less"} per ${unit} than ${baseline}.`;
  return h("div",
    h(`p.verdict.${verdict}`, sentence[0].toUpperCase() + sentence.slice(1)),
    h("p.muted", interval && `The difference is ${formatInterval(interval)}, after ${formatCount(decisions, "decision")}. `, note));
}

/** The canary is decided when the interval of the difference excludes 0. */
function renderCanaryProgress(canary, comparison) {
  const { interval, difference, decisions = 0 } = comparison ?? {};
  const extent = interval && 1.1 * Math.max(...interval.map(Math.abs));
  const toOffset = (value) => `${50 + (50 * value) / extent}%`;
  return renderCard("Automatic canary", null, h("div.stack",
    h("p", `Version ${canary.version} serves ${formatShare(canary.share)} of the decisions, and has been compared on ${formatCount(decisions, "decision")}. `,
      "It is promoted when the interval of its difference from the live version is wholly above 0, and ended when it is wholly below."),
    extent > 0 && h("div.canary-progress",
      h("span.track.highlighted.centred", { "--low": toOffset(interval[0]), "--mid": toOffset(difference), "--high": toOffset(interval[1]) }),
      h("div.track-labels.muted", h("small", "Worse: ended"), h("small", "0"), h("small", "Better: promoted")))));
}

function renderRewardChart(allPoints) {
  const toPoint = ({ time, arm, mean_reward, interval, decisions }) => ({
    x: Date.parse(time),
    y: mean_reward,
    interval,
    text: `${ARM_LABELS[arm]}, from ${formatDateTime(time)}: ${formatNumber(mean_reward)}${interval ? ` (${formatInterval(interval)})` : ""} in ${formatCount(decisions, "decision")}`,
  });
  const series = Object.entries(ARM_LABELS)
    .map(([arm, name]) => ({ name, color: `arm-${arm}`, points: allPoints.filter((point) => point.arm === arm && point.mean_reward !== null).map(toPoint) }))
    .filter(({ points }) => points.length);
  return series.length > 0 && createLineChart({ series, createXScale: createTimeScale, xTitle: "Time", yTitle: "Mean reward", height: 300 });
}
