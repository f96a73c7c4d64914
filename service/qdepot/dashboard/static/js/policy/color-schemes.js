// Colour schemes and legends for heatmaps. Colour is never the only encoding.

import { formatAtScale, formatNumber } from "../format.js";
import { h } from "../ui/dom.js";
import { getMaxLength, shortenLabels } from "../ui/shorten.js";

// The Okabe-Ito palette, which is colour-blind safe.
const CATEGORICAL_PALETTE = [[0, 114, 178], [230, 159, 0], [204, 121, 167], [0, 158, 115], [240, 228, 66], [86, 180, 233], [213, 94, 0]];
const OTHER_COLOR = [150, 156, 166];
// Luminance decreases monotonically, so it also works in greyscale.
const SEQUENTIAL_PALETTE = [[246, 244, 214], [186, 226, 190], [96, 187, 190], [42, 128, 178], [32, 64, 132]];
const CELL_TYPES = { S: "start", G: "goal", X: "pit", "#": "wall" };
const TAXI_ACTION_CLASSES = { north: "arrow.up", south: "arrow.down", west: "arrow.left", east: "arrow.right" };
const MAX_SHORTENED_ACTIONS = 50;

export function createValueScheme({ cells }) {
  const values = cells.map((cell) => cell.value);
  const { getColor, legend } = createColorScale("Value", values);
  const range = Math.max(...values) - Math.min(...values);
  const formatValue = (cell) => formatAtScale(cell.value, range / 10);
  const textLength = Math.max(...cells.map((cell) => formatValue(cell).length));
  return {
    renderCell: (cell) => renderTile("", getColor(cell.value)),
    legend: h("div.legend", legend),
    textLength,
    createFormatter: (maxLength) => (cell) => (textLength <= maxLength ? formatValue(cell) : ""),
  };
}

export function createGridScheme({ cells }) {
  const isTraversable = (cell) => !"GX#".includes(cell.mark);
  const hasAction = (cell) => isTraversable(cell) && cell.action !== null;
  const { getColor, legend } = createColorScale("Value", cells.filter(hasAction).map((cell) => cell.value));
  const marks = Object.keys(CELL_TYPES).filter((symbol) => cells.some((cell) => cell.mark === symbol));
  const getCellType = (cell) => CELL_TYPES[cell.mark] ?? "";
  return {
    renderCell: (cell) => (hasAction(cell)
      ? renderTile(`arrow.${cell.action}.${getCellType(cell)}`, getColor(cell.value)) : h(`div.cell.${getCellType(cell)}`)),
    describeCell: (cell) => (isTraversable(cell) ? null : getCellType(cell)),
    legend: h("div.legend", legend,
      marks.map((letter) => renderLegendItem(h(`div.cell.${CELL_TYPES[letter]}`), CELL_TYPES[letter])),
      cells.some((cell) => isTraversable(cell) && !hasAction(cell)) && renderLegendItem(h("div.cell"), "no action")),
  };
}

export function createTaxiScheme({ cells }) {
  const { getColor, legend } = createColorScale("Value", cells.filter((cell) => cell.action !== null).map((cell) => cell.value));
  const renderCell = (cell) => {
    const classes = `${TAXI_ACTION_CLASSES[cell.action] ?? ""}.${cell.has_east_wall ? "east-wall" : ""}`;
    const tile = cell.action === null ? h(`div.cell.${classes}`) : renderTile(classes, getColor(cell.value));
    if (cell.action !== null && !TAXI_ACTION_CLASSES[cell.action]) tile.append(cell.action === "pickup" ? "pick up" : "drop off");
    if (cell.stop) tile.append(h(`span.stop.${cell.stop}`, cell.stop));
    return tile;
  };
  return { renderCell, legend: h("div.legend", legend, renderLegendItem(h("span.wall-sample"), "wall")) };
}

export function createActionScheme({ cells, numeric_actions }) {
  const actionCounts = new Map();
  for (const { action } of cells) actionCounts.set(action, (actionCounts.get(action) ?? 0) + 1);
  const actions = [...actionCounts.keys()];
  if (numeric_actions && actions.length > CATEGORICAL_PALETTE.length / 2) {
    const { getColor, legend } = createColorScale("Action", actions.map(Number), String);
    return {
      renderCell: ({ action }) => renderTile("", getColor(Number(action))),
      legend: h("div.legend", legend),
      textLength: getMaxLength(actions),
      createFormatter: (maxLength) => ({ action }) => (action.length <= maxLength ? action : ""),
    };
  }
  const topActions = actions.toSorted((a, b) => actionCounts.get(b) - actionCounts.get(a)).slice(0, CATEGORICAL_PALETTE.length);
  topActions.sort(new Intl.Collator("en", { numeric: true }).compare);
  const renderSwatch = (action) => renderTile("", CATEGORICAL_PALETTE[topActions.indexOf(action)] ?? OTHER_COLOR);
  const legendSwatches = new Map(topActions.map((action) => [action, renderSwatch(action)]));

  function createFormatter(maxLength) {
    const shorten = (labels) => maxLength > 0 && labels.length <= MAX_SHORTENED_ACTIONS && shortenLabels(labels, maxLength, "")?.map((text, index) => [labels[index], text]);
    const texts = new Map(shorten(actions) || shorten(topActions) || topActions.map((action, index) => [action, maxLength ? "ABCDEFG"[index] : ""]));
    for (const [action, swatch] of legendSwatches) swatch.textContent = texts.get(action) === action ? "" : texts.get(action);
    return ({ action }) => texts.get(action) ?? "";
  }

  return {
    renderCell: ({ action }) => renderSwatch(action),
    legend: h("div.legend", topActions.map((action) => renderLegendItem(legendSwatches.get(action), action)),
      actions.length > topActions.length && renderLegendItem(renderSwatch(null), "other actions")),
    textLength: getMaxLength(actions),
    createFormatter,
  };
}

function createColorScale(title, values, formatBound = formatNumber) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const getColor = (value) => {
    const position = (high > low ? (value - low) / (high - low) : 0.5) * (SEQUENTIAL_PALETTE.length - 1);
    const stop = Math.min(Math.floor(position), SEQUENTIAL_PALETTE.length - 2);
    return SEQUENTIAL_PALETTE[stop].map((from, channel) => Math.round(from + (SEQUENTIAL_PALETTE[stop + 1][channel] - from) * (position - stop)));
  };
  const bar = h("span.ramp", { "--stops": (high > low ? SEQUENTIAL_PALETTE : [getColor(low), getColor(low)]).map(toCssColor).join() });
  return { getColor, legend: values.length > 0 && h("span.key", h("strong", title), formatBound(low), bar, formatBound(high)) };
}

const toCssColor = (color) => `rgb(${color.join(" ")})`;
const isDark = ([red, green, blue]) => 0.3 * red + 0.59 * green + 0.11 * blue < 115;
const renderLegendItem = (sample, text) => h("span.key", sample, text);

function renderTile(classes, color) {
  const tile = h(`div.cell.${classes}.${isDark(color) ? "dark-fill" : "light-fill"}`);
  tile.style.backgroundColor = toCssColor(color);
  return tile;
}
