import { buildUrl, canWrite, getJson } from "../api.js";
import { formatDiscounting, formatIdentifier, formatTrainingSource } from "../format.js";
import { replaceQuery } from "../navigation.js";
import { formatPolicyValue, isEvaluation } from "../report.js";
import { createErrorBox, showError } from "../ui/actions.js";
import { h, replaceContent } from "../ui/dom.js";
import { createTextInput } from "../ui/fields.js";
import { renderAutomaticBadge, renderEmptyState, renderHeading, renderStatusBadge, renderTabs, renderTime } from "../ui/layout.js";
import { createPaginatedList, renderTable } from "../ui/tables.js";

const STATUSES = ["running", "queued", "succeeded", "failed", "cancelled"];
const SEARCH_DELAY_MS = 250;

const COLUMNS = [
  ["Job", (job) => [h("a.name", { href: `#/jobs/${job.id}` }, job.policy, " ", h("code.muted.wide", job.id.slice(0, 6))), renderAutomaticBadge(job)]],
  ["Status", (job) => renderStatusBadge(job.status)],
  ["Input", (job) => formatTrainingSource(job.request), "wide"],
  ["Result", renderResult],
  ["Value", (job) => [formatPolicyValue(job.report), job.report && !isEvaluation(job) && h("small.muted.block", formatDiscounting(job.request))], "figure.wide"],
  ["Submitted", (job) => renderTime(job.created_at), "figure.wide"],
];

export default async function renderJobsPage(query) {
  const filters = Object.fromEntries(["status", "policy", "dataset", "search"].map((name) => [name, query.get(name)]));
  const searchInput = createTextInput({ type: "search", "aria-label": "Search jobs", placeholder: "Policy, input, error or id", maxlength: 200,
    value: filters.search, oninput: scheduleSearch });
  const [content, errors] = [h("div.stack"), createErrorBox()];
  let searchTimer;

  function scheduleSearch() {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(() => {
      if (!content.isConnected) return;
      filters.search = searchInput.value.trim() || null;
      replaceQuery(filters);
      showJobs().catch((error) => showError(errors, error));
    }, SEARCH_DELAY_MS);
  }

  async function showJobs() {
    const current = { ...filters };
    const makeTab = (status) => [formatIdentifier(status ?? "all"), buildUrl("#/jobs", { ...current, status }), status === current.status];
    const list = await createPaginatedList(`jobs:${current.search}`, (cursor) => getJson("jobs", { limit: 20, cursor, ...current }),
      ({ items }) => (items.length ? h("div.card.flush", renderTable("Jobs", COLUMNS, items)) : renderNoJobs(current)), { refreshIntervalMs: 2000 });
    if (current.search !== filters.search) return;
    replaceContent(errors);
    replaceContent(content, renderTabs("Status", [null, ...STATUSES].map(makeTab)), list);
  }

  await showJobs();
  const scope = filters.policy ? ` of ${filters.policy}` : filters.dataset ? ` on ${filters.dataset}` : "";
  return h("div.stack", renderHeading("Jobs", `Training runs and evaluations${scope}, newest first.`, searchInput), errors, content);
}

function renderNoJobs({ status, search }) {
  if (search) return renderEmptyState(h("h2", "No job matches"), "The search looks at the policy, the dataset or environment, the error and the id.");
  return renderEmptyState(h("h2", status ? `No ${status} jobs` : "No jobs yet"), "Each time you train a policy, its job shows here.",
    canWrite() && h("a.button.primary", { href: "#/train" }, "Train a policy"));
}

function renderResult(job) {
  if (job.status === "running") return h("progress.while-connected", { value: job.progress, "aria-label": "Progress" });
  if (job.version) return `v${job.version}, ${job.promoted ? "went live" : "held back"}`;
  if (isEvaluation(job) && job.report) return `v${job.request.version}, evaluated`;
  return h("span.muted.clipped", { title: job.error }, job.error ?? "–");
}
