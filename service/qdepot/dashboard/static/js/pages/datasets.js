import { canWrite, getJson } from "../api.js";
import { formatIdentifier, formatNumber } from "../format.js";
import { refreshPage } from "../navigation.js";
import { h } from "../ui/dom.js";
import { renderEmptyState, renderHeading, renderTime } from "../ui/layout.js";
import { createPaginatedList, renderTable } from "../ui/tables.js";
import { createDeleteButton } from "./dataset.js";

export default async function renderDatasetsPage() {
  const columns = [
    ["Dataset", ({ name }) => h("a.name", { href: `#/datasets/${name}` }, name)],
    ["Kind", (dataset) => formatIdentifier(dataset.kind), "wide"],
    ["State", (dataset) => h("span.clipped", dataset.state_columns.map((name) => name ?? "state").join(", ")), "wide"],
    ["Rows", (dataset) => formatNumber(dataset.rows), "figure"],
    ["Changed", (dataset) => renderTime(dataset.updated_at), "figure.wide"],
    canWrite() && [h("span.visually-hidden", "Actions"), renderRowActions, "tools"],
  ];
  const renderUploadLink = (classes) => canWrite() && h(`a.button.${classes}`, { href: "#/train?source=file" }, "Upload a file");
  const renderPage = ({ items }) => items.length
    ? h("div.card.flush", renderTable("Datasets", columns, items))
    : renderEmptyState(h("h2", "No datasets yet"), "Upload CSV, JSON or Parquet with one past decision in each row.", renderUploadLink("primary"));
  return h("div.stack",
    renderHeading("Datasets", "Rows to train on: a log of what happened, or a model with probabilities.", renderUploadLink("")),
    await createPaginatedList("datasets", (cursor) => getJson("datasets", { limit: 20, cursor }), renderPage, { refreshIntervalMs: 5000 }));
}

const renderRowActions = ({ name }) =>
  h("div.row.end", h("a.button", { href: `#/train?dataset=${name}`, "aria-label": `Train on ${name}` }, "Train"), createDeleteButton(name, refreshPage));
