// Describes how a policy has changed, and keeps its open page up to date.

import { getJson } from "../api.js";
import { formatList, formatShare } from "../format.js";
import { pollWhileMounted, refreshPage } from "../navigation.js";
import { announce } from "../ui/banners.js";

const POLL_INTERVAL_MS = 2500;

/** Refreshes the page when the policy changes, unless a dialog is open. */
export function watchPolicy(page, policy) {
  pollWhileMounted(page, POLL_INTERVAL_MS, async () => {
    const current = await getJson(`policy/${policy.id}`);
    if (!page.isConnected || document.querySelector("dialog[open]") || summarizePolicy(current) === summarizePolicy(policy)) return true;
    const description = describePolicyChange(policy, current);
    if (description) announce("running", description);
    refreshPage();
    return false;
  });
}

export function describeLiveChange(before, after) {
  const [oldCanary, canary] = [before?.canary, after?.canary];
  const hasCanaryEnded = oldCanary && ![canary?.version, after?.version].includes(oldCanary.version);
  return [
    after && after.version !== before?.version && `Version ${after.version} is now live${before ? `, in place of version ${before.version}` : ""}.`,
    hasCanaryEnded && `The canary of version ${oldCanary.version} has ended.`,
    canary && JSON.stringify(canary) !== JSON.stringify(oldCanary) && `Version ${canary.version} is now a canary for ${formatShare(canary.share)} of the queries.`,
  ].filter(Boolean).join(" ");
}

/** What the page shows of a policy. A retraining job that is merely queued or running changes none of it. */
function summarizePolicy({ versions, aliases, held, online, retraining }) {
  const { last_job, ...trigger } = retraining ?? {};
  return JSON.stringify([versions, aliases, held, online, trigger, last_job?.status === "failed" && last_job.id]);
}

function describePolicyChange(before, after) {
  const servedVersions = [after.aliases.live?.version, after.aliases.live?.canary?.version];
  const added = after.versions.filter((version) => !before.versions.includes(version) && !servedVersions.includes(version));
  return [
    describeLiveChange(before.aliases.live, after.aliases.live),
    added.length > 0 && `${added.length > 1 ? "Versions" : "Version"} ${formatList(added.map(String))} ${added.length > 1 ? "were" : "was"} saved.`,
    before.online !== after.online && `Online learning has ${after.online ? "started" : "stopped"}.`,
    before.online === after.online && before.retraining && !after.retraining && "Retraining has ended.",
  ].filter(Boolean).join(" ");
}
