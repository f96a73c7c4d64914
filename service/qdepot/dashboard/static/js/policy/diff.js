// The states whose greedy action differs between two versions.

import { getJson } from "../api.js";
import { formatCount, formatDiscounting, formatNumber, formatPercent } from "../format.js";
import { getPageState } from "../page-state.js";
import { h, replaceContent } from "../ui/dom.js";
import { renderCard, renderNotice } from "../ui/layout.js";
import { createPaginatedList, renderAsync, renderTable } from "../ui/tables.js";
import { createVersionSelect } from "./release.js";

export function renderDiffCard(policy) {
  const [newest, live] = [policy.versions.at(-1), policy.aliases.live?.version];
  const createChoice = (label, version) => getPageState().bind(label, createVersionSelect(policy, version, { "aria-label": label, onchange: showDiff }));
  const [from, to] = [createChoice("Compare from", live && live !== newest ? live : policy.versions.at(-2)), createChoice("Compare to", newest)];
  const content = h("div");

  function showDiff() {
    const [since, version] = [from.value, to.value];
    const loadPage = (cursor) => getJson(`dashboard/policy/${policy.id}/changes`, { since, version, cursor });
    replaceContent(content, renderAsync(async () => {
      const versions = await Promise.all([since, version].map((number) => getJson(`policy/${policy.id}/versions/${number}`)));
      return createPaginatedList(`changes:${since}:${version}`, loadPage, (page) => renderDiff(page, ...versions));
    }));
  }

  showDiff();
  return renderCard("What changed", h("div.row", from, h("span.muted", "to"), to), content);
}

function renderDiff(page, oldVersion, newVersion) {
  if (page.reason) return renderNotice("", page.reason);
  const [oldLabel, newLabel] = [oldVersion, newVersion].map(({ version }) => `v${version}`);
  const [oldDiscounting, newDiscounting] = [oldVersion, newVersion].map(({ request }) => formatDiscounting(request));
  const hasComparableValues = oldDiscounting === newDiscounting;
  // A leaf's value is a mean over all its rows, and the leaves of two trees hold different rows.
  const showsValues = hasComparableValues && !page.rows;
  const columns = [
    ["State", (row) => h("code", row.label), "own-line"],
    page.rows && ["Rows", (row) => formatPercent(row.share), "figure"],
    [`Action in ${oldLabel}`, (row) => row.old_action],
    [`Action in ${newLabel}`, (row) => h("strong", row.action)],
    showsValues && [`Value in ${oldLabel}`, (row) => formatNumber(row.old_value), "figure.wide"],
    showsValues && [`Value in ${newLabel}`, (row) => formatNumber(row.value), "figure.wide"],
  ];
  const details = [
    page.ties > 0 && `In ${formatNumber(page.ties)} of them, both actions have equal Q-values in ${newLabel}.`,
    page.gained > 0 && `${newLabel} covers ${formatCount(page.gained, page.rows ? "row" : "state")} that ${oldLabel} does not.`,
    page.lost > 0 && `${newLabel} has no action for ${formatCount(page.lost, page.rows ? "row" : "state")} that ${oldLabel} covers.`,
    page.refined && "They divide the states differently, so each state here is a range in which both have one action.",
    page.total > 1 && (page.rows ? "The most frequent changes come first." : "The largest Q-value differences come first."),
    !hasComparableValues && `Their values are not comparable: ${oldLabel} has ${oldDiscounting}, and ${newLabel} has ${newDiscounting}.`,
  ];
  const headline = page.rows
    ? `The action changed in ${page.changed_rows ? formatPercent(page.changed_rows / page.rows) : "none"} of the newest ${formatCount(page.rows, "row")} of ${page.dataset}.`
    : `The action changed in ${page.total ? formatNumber(page.total) : "none"} of the ${formatCount(page.shared, "state")} that both cover.`;
  return [
    h("div", h("p.verdict", headline), h("p.muted", details.filter(Boolean).join(" "))),
    page.total > 0 && renderTable("Changed states", columns, page.items),
  ];
}
