// A dataset's page: its columns, its rows, and the policies that retrain on it.

import { buildUrl, canWrite, downloadFile, getJson, getText, parseJson, sendJson } from "../api.js";
import { formatCount, formatLabel, formatNumber } from "../format.js";
import { navigateTo, pollWhileMounted, refreshPage } from "../navigation.js";
import { getPageState } from "../page-state.js";
import { createEvaluateButton } from "../policy/evaluation.js";
import { describeDatasetEffect } from "../policy/retraining.js";
import { toFormRole } from "../train/roles.js";
import { createButton, createDialogButton, createErrorBox } from "../ui/actions.js";
import { announce } from "../ui/banners.js";
import { h } from "../ui/dom.js";
import { createField, createNumberInput } from "../ui/fields.js";
import { renderCard, renderHeading, renderTime } from "../ui/layout.js";
import { PARAMETER_LABELS } from "../ui/parameters.js";
import { createPaginatedList, renderAsync, renderTable } from "../ui/tables.js";

const PAGE_SIZE = 15;
const POLL_INTERVAL_MS = 5000;
const EXPORT_FORMATS = { csv: "CSV", jsonl: "JSON Lines", parquet: "Parquet" };

export default async function renderDatasetPage(_, name) {
  const dataset = await getJson(`datasets/${name}`);
  const description = `A ${dataset.kind} of ${formatCount(dataset.rows, "row")}${dataset.one_step ? ", each a whole decision" : ""} · changed `;
  const page = h("div.stack",
    renderHeading(name, [description, renderTime(dataset.updated_at)], canWrite() && [
      h("a.button", { href: `#/train?dataset=${name}` }, "Train on it"),
      createEvaluateButton("Evaluate a version", { dataset: name }, dataset.retraining[0] ?? name),
      h("a.button", { href: `#/train?source=file&dataset=${name}` }, "Add a file"),
      createDeleteButton(name, () => navigateTo("/datasets", {}, `${name} was deleted.`)),
    ]),
    h("div.columns",
      h("div.stack", canWrite() ? renderRowsCard(dataset) : renderCard("Rows", null, h("p.muted", "Only an admin key can read the rows."))),
      h("div.stack", renderColumnsCard(dataset), renderRetrainingCard(dataset), canWrite() && renderExportCard(name))));
  pollWhileMounted(page, POLL_INTERVAL_MS, async () => {
    const current = await getJson(`datasets/${name}`);
    if (JSON.stringify(current) === JSON.stringify(dataset) || document.querySelector("dialog[open]") || page.querySelector("input:focus")) return true;
    if (current.generation !== dataset.generation) announce("running", `The rows of ${name} were replaced, or some were deleted.`);
    refreshPage();
  });
  return page;
}

/** The dialog describes the dataset as it is when the button is clicked. */
export function createDeleteButton(name, onDeleted) {
  return createDialogButton("Delete", async () => {
    const dataset = await getJson(`datasets/${name}`);
    return {
      title: `Delete the dataset ${name}?`,
      text: [`Its ${formatCount(dataset.rows, "row")} will be deleted permanently. Versions that were trained on it are kept.`,
        describeDatasetEffect(dataset, "ends the retraining of")],
      isDestructive: true,
      action: () => sendJson("DELETE", `datasets/${name}`).then(onDeleted),
    };
  }, { classes: "quiet", label: `Delete ${name}` });
}

function renderColumnsCard({ columns, ignored_columns }) {
  const entries = [...Object.entries(columns).map(([role, names]) => [PARAMETER_LABELS[toFormRole(role)], names]),
    ["Not stored", ignored_columns.filter((name) => !columns.ignore?.includes(name))]];
  return renderCard("Columns", null,
    h("dl.terms", entries.filter(([, names]) => names.length).map(([role, names]) => [h("dt", role), h("dd", names.map((name) => h("code.chip", name)))])));
}

function renderRetrainingCard({ name, retraining }) {
  return renderCard("Policies that retrain on it", h("a", { href: `#/jobs?dataset=${name}` }, "Its jobs"), retraining.length
    ? h("div.row", retraining.map((policy) => h("a.name", { href: `#/policies/${policy}` }, policy)))
    : h("p.muted", "None."));
}

function renderExportCard(name) {
  const errors = createErrorBox();
  const createExportButton = ([format, text]) => createButton(text, errors, () => downloadFile(buildUrl(`datasets/${name}/rows`, { format }), `${name}.${format}`));
  return renderCard("Export the rows", null, h("div.row", Object.entries(EXPORT_FORMATS).map(createExportButton)), errors);
}

function renderRowsCard(dataset) {
  const pageState = getPageState();
  const firstRow = Math.max(1, Math.min(pageState.get("first_row") ?? 1, dataset.rows));
  const goToRow = ({ target }) => {
    if (!target.reportValidity()) return;
    pageState.set("first_row", target.valueAsNumber || 1);
    refreshPage();
  };

  async function loadRows(cursor) {
    const start = cursor ?? firstRow;
    const lines = (await getText(`datasets/${dataset.name}/rows`, { format: "jsonl", start, stop: start + PAGE_SIZE - 1 })).split("\n").filter(Boolean);
    const items = lines.map((line, index) => ({ number: start + index, cells: new Map(Object.entries(parseJson(line))) }));
    return { items, next: start + PAGE_SIZE <= dataset.rows ? start + PAGE_SIZE : null };
  }

  const toolbar = dataset.rows > 0 && h("div.row",
    createNumberInput({ min: 1, max: dataset.rows, step: 1, "aria-label": "Go to row", placeholder: "Go to row", value: firstRow > 1 && firstRow, onchange: goToRow }),
    createDialogButton("Delete rows", () => getRangeDialogOptions(dataset)));
  return renderCard("Rows", toolbar, renderAsync(() => createPaginatedList(`rows:${firstRow}`, loadRows, renderRows)));
}

function renderRows({ items }) {
  if (!items.length) return h("p.muted", "It has no rows.");
  // Columns that start with #qdepot are the export's own markers.
  const names = [...new Set(items.flatMap(({ cells }) => [...cells.keys()]))].filter((name) => !name.startsWith("#qdepot"));
  const table = renderTable("Rows", [
    ["Row", ({ number }) => h("span.muted", formatNumber(number))],
    ...names.map((name) => [name, ({ cells }) => h("code", formatLabel(cells.get(name) ?? ""))]),
  ], items);
  table.classList.add("raw-rows");
  table.tabIndex = 0;
  return table;
}

/** `generation` makes the service refuse if the rows were renumbered after the page was drawn. */
function getRangeDialogOptions(dataset) {
  const [start, stop] = [0, 1].map(() => createNumberInput({ min: 1, max: dataset.rows, step: 1, required: true }));
  start.addEventListener("input", () => (stop.min = start.value || 1));
  async function deleteRows() {
    const range = { start: start.valueAsNumber, stop: stop.valueAsNumber };
    try {
      await sendJson("DELETE", buildUrl(`datasets/${dataset.name}/rows`, { ...range, generation: dataset.generation }));
      announce("good", `Deleted ${formatCount(range.stop - range.start + 1, "row")}.`);
    } catch (error) {
      if (error.status !== 409) throw error;
      announce("warn", "Nothing was deleted, because the rows have changed since this page was drawn. Check the row numbers again.");
    }
    refreshPage();
  }
  return {
    title: `Delete rows of ${dataset.name}?`,
    text: ["Both ends are included. The rows are deleted permanently, and later rows are renumbered.", describeDatasetEffect(dataset, "can start the retraining of")],
    fields: h("div.fields.paired", createField("First row", start), createField("Last row", stop)),
    isDestructive: true,
    action: deleteRows,
  };
}
