// A policy's version list and alias history.

import { canWrite, getJson } from "../api.js";
import { formatDateTime, formatDiscounting, formatEstimate, formatShare, formatTrainingSource } from "../format.js";
import { formatPolicyValue, isOptimal } from "../report.js";
import { h } from "../ui/dom.js";
import { renderAutomaticBadge, renderBadge, renderCard, renderNotice, renderTime } from "../ui/layout.js";
import { createPaginatedList, renderTable } from "../ui/tables.js";
import { renderReleaseButtons, renderRollbackButton } from "./release.js";

export async function renderVersionsCard(policy) {
  const loadPage = (cursor) => getJson(`policy/${policy.id}/versions`, { limit: 10, cursor });
  return renderCard("Versions", renderRollbackButton(policy), await createPaginatedList("versions", loadPage, ({ items }) => renderVersions(policy, items)));
}

function renderVersions(policy, versions) {
  const hasMixedDiscounting = new Set(versions.filter(({ report }) => report).map(({ request }) => formatDiscounting(request))).size > 1;
  const renderValue = ({ report, request }) => [isOptimal(report) && renderBadge("optimal"), " ", formatPolicyValue(report),
    hasMixedDiscounting && report && h("small.muted.block", formatDiscounting(request))];
  const columns = [
    ["Version", (item) => [h("a.name", { href: `#/policies/${policy.id}?version=${item.version}`, "data-focus-keys": `version:${item.version}` }, `v${item.version}`),
      renderAliasBadges(policy, item.version), renderAutomaticBadge(item)]],
    ["Trained on", ({ request, trained_on }) => [formatTrainingSource(request), trained_on && `, ${trained_on.rows.toLocaleString("en")} rows`], "wide"],
    ["Value", renderValue, "figure"],
    versions.some(({ report }) => report?.mean_return) &&
      ["Mean return", ({ report }) => formatEstimate(report?.mean_return ?? null, report?.mean_return_error), "figure.wide"],
    ["Made", (version) => renderTime(version.created_at), "figure.wide"],
    canWrite() && [h("span.visually-hidden", "Actions"), ({ version }) => renderReleaseButtons(policy, version), "tools"],
  ];
  return [
    hasMixedDiscounting && renderNotice("", "Values under a different gamma or horizon cannot be compared. Evaluate the versions with the same gamma instead."),
    renderTable("Versions", columns, versions),
  ];
}

function renderAliasBadges(policy, version) {
  return Object.entries(policy.aliases).map(([name, alias]) => [
    alias.version === version && [" ", renderBadge(name, name === "live" ? "succeeded" : "")],
    alias.canary?.version === version && [" ", renderBadge(`${name === "live" ? "" : `${name} `}canary ${formatShare(alias.canary.share)}`, "canary")],
  ]);
}

export async function renderHistoryCard(policy) {
  const renderEntry = (change) =>
    h("li", h("strong", formatAliasChange(change)), h("span.muted", change.reason), h("time.muted", { datetime: change.at }, formatDateTime(change.at)));
  const renderPage = ({ items }) => (items.length ? h("ol.timeline", items.map(renderEntry)) : h("p.muted", "No version has been live yet."));
  return renderCard("What was live when", null,
    await createPaginatedList("history", (cursor) => getJson(`policy/${policy.id}/history`, { limit: 10, cursor }), renderPage));
}

function formatAliasChange({ alias, version, canary }) {
  if (version === null) return `The alias ${alias} was deleted`;
  const split = canary ? `, with ${formatShare(canary.share)} to v${canary.version}` : "";
  return (alias === "live" ? `v${version} live` : `v${version} as ${alias}`) + split;
}
