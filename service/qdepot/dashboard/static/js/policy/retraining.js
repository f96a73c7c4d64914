// A policy's automatic retraining: its status, and what training or changing a dataset does to it.

import { canWrite, sendJson } from "../api.js";
import { formatCount, formatList, formatPercent } from "../format.js";
import { refreshPage } from "../navigation.js";
import { createDialogButton } from "../ui/actions.js";
import { h } from "../ui/dom.js";
import { renderNotice } from "../ui/layout.js";

export function describeSchedule({ dataset, after, growth }) {
  return `each time the dataset ${dataset} gains ${formatCount(after, "row")}${growth ? ` and grows by ${formatPercent(growth)}` : ""}`;
}

export function renderRetrainingNotices({ id, retraining, online }) {
  if (!retraining) return null;
  const { last_job: job, promote } = retraining;
  const stopButton = canWrite() && createDialogButton("Stop retraining", () => ({
    title: `Stop retraining ${id}?`,
    text: "Its versions and the dataset are kept.",
    action: () => sendJson("DELETE", `policy/${id}/retraining`).then(refreshPage),
  }));
  return [
    job?.status === "failed" && renderNotice("bad", h("strong", "Retraining is failing. "), job.error, " ", h("a", { href: `#/jobs/${job.id}` }, "See the job")),
    !online && renderNotice("spread", h("span", `It retrains ${describeSchedule(retraining)}.`, promote === "never" && " Its new versions do not go live by themselves."), stopButton),
  ];
}

/** What a change to `dataset` does to the policies that retrain on it: `effect` is a verb phrase, such as "ends the retraining of". */
export function describeDatasetEffect(dataset, effect, exceptPolicy) {
  const policies = dataset.retraining.filter((policy) => policy !== exceptPolicy);
  return policies.length > 0 && `This ${effect} ${formatList(policies)}.`;
}

/** What a successful job with this `request` does to the retraining of `policy`. Null if it has none. */
export function describeTrainingEffect(policy, request) {
  if (!policy?.retraining) return null;
  const current = `It retrains ${describeSchedule(policy.retraining)}.`;
  if (request.retrain_after) return `${current} If this job succeeds, its settings replace those of that retraining.`;
  if (request.promote === "never" || policy.online) return `${current} That continues, and versions trained on later rows may still go live.`;
  return `${current} If this job succeeds, that retraining ends.`;
}
