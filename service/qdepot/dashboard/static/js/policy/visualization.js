// Visualizes a version's greedy policy as a grid, a heatmap, a curve, rules or a table.

import { getJson } from "../api.js";
import { formatCount, formatIdentifier, formatNumber } from "../format.js";
import { getPageState } from "../page-state.js";
import { createLineChart } from "../ui/chart.js";
import { h, replaceContent } from "../ui/dom.js";
import { createRadioGroup } from "../ui/fields.js";
import { renderCard } from "../ui/layout.js";
import { createPaginatedList, renderAsync, renderTable } from "../ui/tables.js";
import { createActionScheme, createGridScheme, createValueScheme } from "./color-schemes.js";
import { renderHeatmap } from "./heatmap.js";
import { renderRules, renderSql } from "./rules.js";
import { renderTaxi } from "./taxi.js";

export function renderVisualizationCard(version, visualization, versionSelect, queryPanel) {
  const onSelect = queryPanel.selectState;
  const loadView = (route, query) =>
    getJson(`dashboard/policy/${version.policy}/${route}`, { version: version.version, steps_left: visualization.steps_left, ...query });
  const makeHeatmapView = (createScheme) => () => renderZoomableHeatmap(visualization, createScheme, loadView, onSelect);
  const makeCurveView = (key) => () => renderCurve(visualization, key, onSelect);
  const renderStates = () =>
    renderAsync(() => createPaginatedList("states", (cursor) => loadView("rows", { cursor }), (page) => renderStateTable(page, onSelect)));
  // A table that was imported with only an action for each state has the value 0 throughout.
  const hasValues = visualization.cells?.some((cell) => cell.value);
  const views = {
    ...{
      grid: { map: makeHeatmapView(createGridScheme) },
      taxi: { map: () => renderTaxi(visualization, onSelect) },
      map: { actions: makeHeatmapView(createActionScheme), ...(hasValues && { values: makeHeatmapView(createValueScheme) }) },
      curve: { actions: makeCurveView("action"), ...(hasValues && { values: makeCurveView("value") }) },
      tree: { rules: () => renderRules(visualization, queryPanel), SQL: () => renderSql(version) },
    }[visualization.kind],
    table: renderStates,
  };
  const [names, pageState] = [Object.keys(views), getPageState()];
  const initialView = names.includes(pageState.get("view")) ? pageState.get("view") : names[0];
  const content = h("div", views[initialView]());

  function showView(name) {
    pageState.set("view", name);
    replaceContent(content, views[name]());
  }

  const stageNote = visualization.horizon && h("p.muted", `With ${visualization.steps_left} of ${formatCount(visualization.horizon, "step")} left. “Steps left” changes this.`);
  const viewSelector = names.length > 1 && createRadioGroup("View", names.map((name) => [name, formatIdentifier(name)]), initialView, showView);
  return renderCard("What it does", h("div.row", versionSelect, viewSelector), h("div.stack", stageNote, content));
}

/** In a downsampled heatmap, selecting a cell zooms in on its neighbourhood. */
function renderZoomableHeatmap(overview, createScheme, loadView, onSelect) {
  const [, rows, columns] = overview.axes;
  if (rows.step === 1 && columns.step === 1) return renderHeatmap(overview, createScheme(overview), onSelect);
  const node = h("div.stack");

  function showOverview() {
    const note = `Each cell shows one state from a block of ${rows.step}\u00a0×\u00a0${columns.step}. Select a cell to zoom in.`;
    replaceContent(node, h("p.muted", note), renderHeatmap(overview, createScheme(overview), zoomToCell));
  }

  function zoomToCell(cell) {
    const renderZoomed = async () => {
      const region = await loadView("visualization", { around: cell.index });
      return renderHeatmap(region, createScheme(region), onSelect);
    };
    replaceContent(node, h("div.row", h("button", { type: "button", onclick: showOverview }, "Zoom out")), renderAsync(renderZoomed));
  }

  showOverview();
  return node;
}

function renderCurve({ cells, features }, key, onSelect) {
  const points = cells.map((cell) => ({
    ...cell,
    xEnd: cell.x_end,
    y: Number(cell[key]),
    text: `${cell.label}: action ${cell.action}, value ${formatNumber(cell.value)}`,
  }));
  const isStepped = key === "action" || "x_end" in cells[0];
  return createLineChart({ series: [{ points }], xTitle: features[0].name ?? "State", yTitle: formatIdentifier(key), isStepped, height: 340, onSelect });
}

function renderStateTable({ items, total }, onSelect) {
  if (!total) return h("p.muted", "This version has no action for any state.");
  const columns = [
    ["State", (row) => h("button.link", { type: "button", onclick: () => onSelect(row) }, h("code", row.label))],
    ["Action", (row) => h("strong.name", row.action)],
    ["Value", (row) => formatNumber(row.value), "figure"],
    items.some((row) => row.second_action !== null) &&
      ["Next best", (row) => (row.second_action === null ? "–" : `${row.second_action} (${formatNumber(row.second_value)})`), "wide"],
    items.some((row) => row.visits) && ["Visits", (row) => formatNumber(row.visits || null), "figure.wide"],
  ];
  return [renderTable("States and their actions", columns, items), h("small.muted", `States with an action: ${formatNumber(total)}`)];
}
