import { canWrite, getJson, sendJson } from "../api.js";
import { formatTrainingSource } from "../format.js";
import { navigateTo } from "../navigation.js";
import { renderReleaseBadges } from "../policy/release.js";
import { formatPolicyValue, isOptimal } from "../report.js";
import { createButton, createErrorBox } from "../ui/actions.js";
import { h } from "../ui/dom.js";
import { renderBadge, renderEmptyState, renderHeading, renderTime } from "../ui/layout.js";
import { createPaginatedList, renderTable } from "../ui/tables.js";

const EXAMPLE_REQUEST = { env: "FrozenLake8x8-v1", policy: "lake" };

const COLUMNS = [
  ["Policy", (policy) => h("a.name", { href: `#/policies/${policy.id}` }, policy.id)],
  ["Serving", renderReleaseBadges],
  ["Trained on", ({ live }) => (live ? formatTrainingSource(live.request) : "–"), "wide"],
  ["Value", ({ live }) => [isOptimal(live?.report) && renderBadge("optimal", "wide"), " ", formatPolicyValue(live?.report)], "figure"],
  ["Versions", (policy) => policy.versions.length, "figure.wide"],
  ["Changed", (policy) => renderTime(policy.updated_at), "figure.wide"],
];

export default async function renderPoliciesPage() {
  const renderPage = ({ items }) => (items.length ? h("div.card.flush", renderTable("Policies", COLUMNS, items)) : renderWelcome());
  const links = canWrite() && [h("a.button", { href: "#/online" }, "Learn online"), h("a.button", { href: "#/import" }, "Import a table")];
  return h("div.stack", renderHeading("Policies", "A policy answers one repeated decision: given a state, which action?", links),
    await createPaginatedList("policies", loadPolicies, renderPage, { refreshIntervalMs: 10_000 }));
}

async function loadPolicies(cursor) {
  const page = await getJson("policies", { limit: 20, cursor });
  await Promise.all(page.items.filter((policy) => policy.aliases.live).map(async (policy) => {
    // A concurrently deleted policy must not fail the whole list.
    policy.live = await getJson(`policy/${policy.id}/versions/${policy.aliases.live.version}`).catch(() => null);
  }));
  return page;
}

function renderWelcome() {
  if (!canWrite()) return renderEmptyState(h("h2", "No policies yet"), "An admin key can train one.");
  const errors = createErrorBox();
  const trainExample = async () => navigateTo(`/jobs/${(await sendJson("POST", "train", EXAMPLE_REQUEST)).id}`);
  const renderOption = (title, text, action) => h("div.card.stack", h("h3", title), h("p.muted", text), action);
  return h("div.stack.welcome",
    h("h2", "Make your first policy"),
    h("div.options",
      renderOption("From your own data", "Upload a log of past decisions: what was known, the action taken and its reward.",
        h("a.button.primary", { href: "#/train?source=file" }, "Upload a file")),
      renderOption("From an example", "Watch a policy learn to cross a slippery frozen lake. There is nothing to set.",
        createButton("Train the example", errors, trainExample)),
      renderOption("From a simulator", "Choose a Gymnasium environment, or draw a grid world of your own.",
        h("a.button", { href: "#/train" }, "Choose an environment"))),
    errors);
}
