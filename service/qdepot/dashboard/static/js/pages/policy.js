// The policy page: one version's overview, the version list, or the online results.

import { canWrite, getJson, sendJson } from "../api.js";
import { formatCount, formatLabel, formatTrainingSource } from "../format.js";
import { navigateTo, refreshPage, replaceQuery } from "../navigation.js";
import { getPageState } from "../page-state.js";
import { watchPolicy } from "../policy/changes.js";
import { createEvaluateButton } from "../policy/evaluation.js";
import { renderExportCard } from "../policy/exports.js";
import { createQueryPanel } from "../policy/query.js";
import { createVersionSelect, renderReleaseBadges, renderReleaseButtons } from "../policy/release.js";
import { renderRetrainingNotices } from "../policy/retraining.js";
import { renderImportanceCard } from "../policy/rules.js";
import { renderVisualizationCard } from "../policy/visualization.js";
import { renderReport } from "../report.js";
import { createDialogButton } from "../ui/actions.js";
import { h } from "../ui/dom.js";
import { renderCard, renderHeading, renderNotice, renderTabs, renderTime } from "../ui/layout.js";

const OPERATOR_SYMBOLS = { gte: "≥", gt: ">", lte: "≤", lt: "<", in: "is" };

export default async function renderPolicyPage(query, id, tab) {
  const policy = await getJson(`policy/${id}`);
  const versionNumber = Number(query.get("version")) || (policy.aliases.live?.version ?? policy.versions.at(-1));
  const [version, visualization] = !versionNumber ? [] : await Promise.all([
    getJson(`policy/${id}/versions/${versionNumber}`),
    !tab && getJson(`dashboard/policy/${id}/visualization`, { version: versionNumber, steps_left: getPageState().get("steps_left") }),
  ]);
  const canRetrain = Boolean(version?.request?.env ?? version?.request?.dataset);
  const page = h("div.stack",
    renderHeading(id, [renderReleaseBadges(policy), version &&
      [` ${formatTrainingSource(version.request)} · `, version.report?.discretizer === "tree" ? "learned rules" : formatCount(version.states, "state"), " · ", formatCount(version.actions, "action")]],
      canWrite() && [
        canRetrain && h("a.button", { href: `#/train?policy=${id}&version=${version.version}` }, "Train again"),
        tab === "versions" && h("a.button", { href: `#/import?policy=${id}` }, "Import a table"),
        createDialogButton("Delete", () => getDeletionDialogOptions(id), { classes: "quiet" }),
      ]),
    renderTabs("Policy", [
      ["Overview", `#/policies/${id}`, !tab],
      [`Versions (${policy.versions.length})`, `#/policies/${id}/versions`, tab === "versions"],
      ["Results", `#/policies/${id}/results`, tab === "results"],
      ["Jobs", `#/jobs?policy=${id}`, false],
    ]),
    renderHoldNotice(policy),
    renderRetrainingNotices(policy),
    await renderTab(policy, version, visualization, tab));
  watchPolicy(page, policy);
  return page;
}

async function renderTab(policy, version, visualization, tab) {
  if (tab === "results") return (await import("../policy/online.js")).renderResultsTab(policy);
  if (!version) return renderNotice("", policy.online ? "It has no version yet, and explores until it has enough rewards to train one." : "This policy has no versions.");
  return tab ? renderVersionsTab(policy) : renderOverview(policy, version, visualization);
}

function renderHoldNotice({ held, aliases: { live } }) {
  if (!held) return null;
  return renderNotice("warn", live?.canary
    ? `New versions will not go live while version ${live.canary.version} is a canary.`
    : `Version ${live?.version} was kept live by hand. New versions will not go live until you promote the newest one.`);
}

function renderOverview(policy, version, visualization) {
  const isLive = version.version === policy.aliases.live?.version;
  const queryPanel = createQueryPanel(version, visualization, isLive);
  const showVersion = (event) => {
    replaceQuery({ version: event.target.value });
    refreshPage();
  };
  const versionChooser = policy.versions.length > 1 &&
    createVersionSelect(policy, version.version, { "aria-label": "Version shown", "data-focus-keys": `version:${version.version}`, onchange: showVersion });
  return [
    !isLive && renderNotice("spread", h("span", `Version ${version.version} is not the live one.`), renderReleaseButtons(policy, version.version)),
    h("div.columns.overview",
      h("div.stack", renderVisualizationCard(version, visualization, versionChooser, queryPanel), renderEvaluationCard(version)),
      h("div.stack", queryPanel.cards, renderImportanceCard(version.report), renderConstraintsCard(visualization.forbid), renderExportCard(version))),
  ];
}

function renderEvaluationCard({ policy, version, request, report, job, automatic, created_at }) {
  // The records of old automatic jobs are deleted.
  const toolbar = h("div.row", job && !automatic && h("a", { href: `#/jobs/${job}` }, "Its training job"),
    createEvaluateButton("Evaluate on a dataset", { policy, version }, request?.dataset));
  return renderCard("How good it is", toolbar,
    report ? renderReport(report) : h("p.muted", "This version was imported ", renderTime(created_at), ", so it has no score."));
}

function renderConstraintsCard(rules) {
  const describeCondition = ([feature, condition]) => Object.entries(typeof condition === "object" ? condition : { in: condition })
    .map(([operator, value]) => `${feature} ${OPERATOR_SYMBOLS[operator]} ${[value].flat().join(" or ")}`);
  const renderRule = ({ action, when = {} }) => h("p.name-list", "Never ", h("strong", formatLabel(action)),
    Object.keys(when).length > 0 && ` when ${Object.entries(when).flatMap(describeCondition).join(" and ")}`);
  return rules.length > 0 && renderCard("Forbidden actions", null, rules.map(renderRule));
}

async function renderVersionsTab(policy) {
  const [{ renderHistoryCard, renderVersionsCard }, { renderDiffCard }] = await Promise.all([import("../policy/versions.js"), import("../policy/diff.js")]);
  const [versions, history] = await Promise.all([renderVersionsCard(policy), renderHistoryCard(policy)]);
  return [versions, policy.versions.length > 1 && renderDiffCard(policy), history];
}

/** The dialog describes the policy as it is when the button is clicked. */
async function getDeletionDialogOptions(id) {
  const { versions, retraining, online } = await getJson(`policy/${id}`);
  return {
    title: `Delete the policy ${id}?`,
    text: [`Its ${formatCount(versions.length, "version")} will be deleted permanently, and its callers will get a 404.`,
      retraining && `Its ${online ? "online learning" : "retraining"} ends. The dataset ${retraining.dataset} is kept.`],
    isDestructive: true,
    action: () => sendJson("DELETE", `policy/${id}`).then(() => navigateTo("/policies", {}, `${id} was deleted.`)),
  };
}
