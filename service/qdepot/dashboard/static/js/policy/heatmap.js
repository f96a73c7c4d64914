// A faceted heatmap with axes, navigable by pointer and arrow keys.

import { formatNumber } from "../format.js";
import { h, observeWidth, replaceContent } from "../ui/dom.js";
import { getMaxLength, shortenLabels } from "../ui/shorten.js";

const KEY_OFFSETS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const FONT_PIXELS = { min: 8.5, max: 11.5 };
// The width of a character, and the height of a line, relative to the font size.
const CHARACTER_WIDTH = 0.62;
const BOLD_CHARACTER_WIDTH = 0.67;
const LINE_HEIGHT = 1.2;
// A map with more cells on a side is dense: its cells have no gaps, so their texts need more padding.
const MAX_SPACED_CELLS = 32;
const MAX_TICK_LENGTH = 26;
const HINT = "Point at a cell, or use the arrow keys. Click or press Enter to try it.";

/**
 * `scheme` is {renderCell(cell) → element, legend, describeCell(cell)?}. A scheme with text in its cells also has `textLength`,
 * that of the longest text, and `createFormatter(maxLength)`, which returns a function from a cell to its text.
 */
export function renderHeatmap({ kind, axes: [panels, rows, columns], cells }, scheme, onSelect) {
  const readout = h("p.readout", { "aria-live": "polite" }, HINT);
  const isDense = Math.max(rows.ticks.length, columns.ticks.length) > MAX_SPACED_CELLS;
  const describeCell = (cell) => `${cell.label} → ${scheme.describeCell?.(cell) ?? `${cell.action ?? "no action"}, value ${formatNumber(cell.value)}`}`;

  function renderPanel(title, index) {
    const nodeByCell = new Map(cells.filter((cell) => cell.at[0] === index).map((cell) => [cell, scheme.renderCell(cell)]));
    if (!nodeByCell.size) return null;
    const grid = renderCellGrid(nodeByCell, (cell) => replaceContent(readout, describeCell(cell)), onSelect);
    grid.ariaLabel = `Policy map${title && `, ${title}`}`;
    const [columnTicks, rowTicks] = ["across", "down"].map((direction) => h(`div.ticks.${direction}`, { "aria-hidden": "true" }));
    const panel = h("figure.panel", title !== "" && h("figcaption", title),
      h("span.axis-name.across", columns.name), h("span.axis-name.down", rows.name), columnTicks, rowTicks, grid);
    return observeWidth(panel, (panelWidth) => {
      // The row labels determine the width that remains for the cells.
      fitRowTicks(rowTicks, rows, grid.clientHeight / rows.ticks.length, panelWidth);
      fitColumnTicks(columnTicks, columns, grid.clientWidth / columns.ticks.length);
      if (scheme.createFormatter) fitCellTexts(grid, nodeByCell, scheme, isDense);
    });
  }

  const shape = {
    "--rows": rows.ticks.length,
    "--columns": columns.ticks.length,
    "--text-length": Math.min(scheme.textLength ?? 0, 40),
    // A downsampled grid keeps its proportions.
    "--cell-aspect": Math.min(2, Math.max(0.5, (columns.step ?? 1) / (rows.step ?? 1))),
  };
  const classes = [kind, isDense && "dense", rows.is_categorical && "labelled-rows"];
  return h("div.stack", h(`div.panels.${classes.filter(Boolean).join(".")}`, shape, panels.ticks.map(renderPanel)), scheme.legend, readout);
}

function fitRowTicks(node, axis, cellHeight, panelWidth) {
  const stride = axis.is_categorical ? 1 : Math.ceil((FONT_PIXELS.max * LINE_HEIGHT) / cellHeight);
  fillTicks(node, axis, stride, Math.min(MAX_TICK_LENGTH, Math.floor((panelWidth * 0.4) / (FONT_PIXELS.max * CHARACTER_WIDTH))));
}

/** Numbers may be skipped. Categories may not, so they turn vertical where they do not fit. */
function fitColumnTicks(node, axis, cellWidth) {
  const neededWidth = (getMaxLength(axis.ticks) + 0.7) * FONT_PIXELS.max * CHARACTER_WIDTH;
  node.classList.toggle("vertical", Boolean(axis.is_categorical) && neededWidth > cellWidth);
  node.style.fontSize = axis.is_categorical ? `${Math.min(FONT_PIXELS.max, cellWidth)}px` : "";
  fillTicks(node, axis, axis.is_categorical ? 1 : Math.ceil(neededWidth / cellWidth), MAX_TICK_LENGTH);
}

function fillTicks(node, { ticks, is_categorical }, stride, maxLength) {
  const texts = (is_categorical && shortenLabels(ticks, maxLength)) || ticks;
  replaceContent(node, texts.map((text, index) => h("div", index % stride === 0 && h("span", { title: ticks[index] }, text))));
}

/** Prefers whole texts, in a smaller font or vertical if necessary, to shortened ones. */
function fitCellTexts(grid, nodeByCell, scheme, isDense) {
  const [{ clientWidth: width, clientHeight: height }] = nodeByCell.values();
  const getTextPixels = (along) => (isDense ? 0.6 * along : along - 2);
  const getCapacity = (along, across) =>
    (across >= FONT_PIXELS.min ? Math.max(0, Math.floor(getTextPixels(along) / (FONT_PIXELS.min * BOLD_CHARACTER_WIDTH))) : 0);
  const isVertical = getCapacity(width, height) < scheme.textLength && getCapacity(height, width) >= scheme.textLength;
  const [along, across] = isVertical ? [height, width] : [width, height];
  const texts = [...nodeByCell.keys()].map(scheme.createFormatter(getCapacity(along, across)));
  const fontPixels = Math.min(FONT_PIXELS.max, across, getTextPixels(along) / (getMaxLength([...new Set(texts)]) * BOLD_CHARACTER_WIDTH));
  grid.classList.toggle("vertical-text", isVertical);
  grid.style.fontSize = `${fontPixels}px`;
  [...nodeByCell.values()].forEach((node, index) => (node.textContent = texts[index]));
}

function renderCellGrid(nodeByCell, onHighlight, onSelect) {
  const cells = [...nodeByCell.keys()];
  const cellByNode = new Map([...nodeByCell].map(([cell, node]) => [node, cell]));
  for (const [{ at }, node] of nodeByCell) node.style.gridArea = `${at[1] + 1} / ${at[2] + 1}`;
  let current;

  function highlightCell(cell) {
    if (!cell) return;
    nodeByCell.get(current)?.classList.remove("current");
    nodeByCell.get((current = cell)).classList.add("current");
    onHighlight(cell);
  }

  function onkeydown(event) {
    if (event.key in KEY_OFFSETS) highlightCell(findNeighbour(cells, current, KEY_OFFSETS[event.key]));
    else if (event.key === "Enter" || event.key === " ") onSelect(current);
    else return;
    event.preventDefault();
  }

  return h("div.board", {
    tabindex: 0,
    role: "application",
    onkeydown,
    onfocus: () => highlightCell(current ?? cells[0]),
    onpointerover: (event) => highlightCell(cellByNode.get(event.target.closest(".cell"))),
    onclick: (event) => {
      const cell = cellByNode.get(event.target.closest(".cell"));
      highlightCell(cell);
      if (cell) onSelect(cell);
    },
  }, [...nodeByCell.values()]);
}

/** The nearest cell in a direction. It may be in another row or column, so that a sparse heatmap is fully reachable. */
function findNeighbour(cells, { at: [, row, column] }, [rowOffset, columnOffset]) {
  const getForwardDistance = ({ at }) => (at[1] - row) * rowOffset + (at[2] - column) * columnOffset;
  const getLateralDistance = ({ at }) => Math.abs((at[1] - row) * columnOffset + (at[2] - column) * rowOffset);
  return cells.filter((cell) => getForwardDistance(cell) > 0).sort((a, b) =>
    getForwardDistance(a) - getForwardDistance(b) || getLateralDistance(a) - getLateralDistance(b))[0];
}
