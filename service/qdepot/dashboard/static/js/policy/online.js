// The Results tab: a policy's online results, its loop's settings, and the calls that feed it.

import { canWrite, getJson, sendJson } from "../api.js";
import { formatCurlCommand } from "../curl.js";
import { formatLabel, formatNumber, formatShare } from "../format.js";
import { refreshPage } from "../navigation.js";
import { createCopyButton, createDialogButton } from "../ui/actions.js";
import { h } from "../ui/dom.js";
import { renderCard, renderDefinitionList, renderEmptyState } from "../ui/layout.js";
import { renderResults } from "./results.js";

export async function renderResultsTab(policy) {
  const [results, loop] = await Promise.all([renderResults(policy), policy.online && getJson(`policy/${policy.id}/online`)]);
  if (loop) return h("div.columns", h("div.stack", results, await renderSnippetCard(policy, loop)), renderLoopCard(policy.id, loop));
  const startLink = canWrite() && h("a.button.primary", { href: `#/online?policy=${policy.id}` }, "Start online learning");
  return [
    renderEmptyState(h("h2", results ? "Online learning has stopped" : "No results yet"),
      "With online learning, the service records each decision, joins it with the reward that you send, retrains, and shows here what the policy earns.", startLink),
    results,
  ];
}

function renderLoopCard(id, loop) {
  const stopButton = createDialogButton("Stop", () => ({
    title: "Stop online learning?",
    text: [`POST /policy/${id}/decision will fail, and retraining ends.`, "The versions, the dataset and the results are kept."],
    isDestructive: true,
    action: () => sendJson("DELETE", `policy/${id}/online`).then(refreshPage),
  }), { label: "Stop online learning" });
  const exploration = { thompson: "Thompson sampling", none: "None" }[loop.exploration] ?? `${formatShare(loop.exploration.epsilon)} at random`;
  return renderCard("Online learning", canWrite() && h("div.row", h("a.button", { href: `#/online?policy=${id}` }, "Change"), stopButton),
    renderDefinitionList([
      ["Actions", loop.actions.map(formatLabel).join(", ")],
      ["Exploration", exploration],
      ["Holdout", loop.holdout ? formatShare(loop.holdout) : "None"],
      ["Reward timeout", `${formatNumber(loop.reward_timeout)} s`],
      ["Default reward", loop.default_reward ?? "Left out"],
      ["Dataset", h("a", { href: `#/datasets/${loop.dataset}` }, loop.dataset)],
    ]));
}

async function renderSnippetCard({ id, aliases: { live } }, { features }) {
  const example = live && (await getJson(`dashboard/policy/${id}/rows`, { version: live.version })).items[0]?.features;
  const values = features.map((_, index) => (/^-?\d{1,15}(\.\d+)?$/.test(example?.[index]) ? Number(example[index]) : (example?.[index] ?? 0)));
  const state = features.includes(null) ? (values.length > 1 ? values : values[0]) : Object.fromEntries(features.map((name, index) => [name, values[index]]));
  const snippet = h("pre", [
    "# For each decision. Do what `action` says.",
    formatCurlCommand(`policy/${id}/decision`, { state, decision_id: "order-1" }),
    "# When its outcome is known.",
    formatCurlCommand(`policy/${id}/rewards`, { decision_id: "order-1", reward: 1 }),
  ].join("\n"));
  return renderCard("Call it", createCopyButton(snippet, "Copy the commands"), snippet);
}
