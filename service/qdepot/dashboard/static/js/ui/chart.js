// A line chart in SVG, rendered at its pixel size so that text stays legible, and navigable by pointer and arrow keys.

import { h, observeWidth, replaceContent, svg } from "./dom.js";
import { createLinearScale } from "./scales.js";

const MARGIN = { top: 14, right: 22, bottom: 42 };
const MAX_VISIBLE_MARKERS = 60;
const DODGE_PIXELS = 16;
const CHARACTER_PIXELS = 7.2;

/**
 * Each of `series` is {points, name?, color?}, where `color` is a CSS class and a point is {x, y, text, interval?, xEnd?}.
 * `referenceLine` is a horizontal {y, text}. `isStepped` draws a step function, whose last step extends to `xEnd`.
 */
export function createLineChart(options) {
  const { series, height = 280, xTitle, yTitle, onSelect } = options;
  const points = series.flatMap(({ points }) => points).sort((a, b) => a.x - b.x);
  const readout = h("p.readout", { "aria-live": "polite" },
    `Point at the curve, or use the arrow keys.${onSelect ? " Click or press Enter to try a state." : ""}`);
  let markers = new Map();
  let current;

  function highlightPoint(point) {
    markers.get(current)?.classList.remove("current");
    markers.get((current = point))?.classList.add("current");
    replaceContent(readout, point.text);
  }

  function highlightNearest(event) {
    const { left, top } = node.getBoundingClientRect();
    // Horizontal distance counts more, so that the whole height above a point selects it.
    const getDistance = ({ cx, cy }) => Math.hypot(8 * (left + cx.baseVal.value - event.clientX), top + cy.baseVal.value - event.clientY);
    if (markers.size) highlightPoint([...markers].reduce((best, entry) => (getDistance(entry[1]) < getDistance(best[1]) ? entry : best))[0]);
  }

  function onkeydown(event) {
    const index = points.indexOf(current);
    const target = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: points.length - 1 }[event.key];
    if (target !== undefined) highlightPoint(points[target] ?? current);
    else if (event.key === "Enter" || event.key === " ") onSelect?.(current);
    else return;
    event.preventDefault();
  }

  const node = h("div.chart", {
    "--height": `${height}px`,
    tabindex: 0,
    role: "application",
    "aria-label": `Chart: ${yTitle} by ${xTitle}`,
    onkeydown,
    onfocus: () => highlightPoint(current ?? points[0]),
    onpointermove: highlightNearest,
    onclick: (event) => {
      highlightNearest(event);
      onSelect?.(current);
    },
  });
  observeWidth(node, (width) => {
    markers = new Map();
    replaceContent(node, renderSvg(options, points, markers, width, height));
    markers.get(current)?.classList.add("current");
  });
  const legend = series[0].name && h("div.legend", series.map(({ name, color }) => h("span.key", h(`span.swatch.${color}`), name)));
  return h("div.stack", node, legend, readout);
}

/** Adds each point's marker to `markers`. */
function renderSvg({ series, referenceLine, isStepped, createXScale = createLinearScale, xTitle, yTitle }, allPoints, markers, width, height) {
  const [right, top, bottom] = [width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const yValues = [...allPoints.flatMap((point) => [point.y, ...(point.interval ?? [])]), ...(referenceLine ? [referenceLine.y] : [])];
  const y = createLinearScale(yValues, bottom, top + 10, height / 60);
  const left = 30 + CHARACTER_PIXELS * Math.max(2, ...y.ticks.map(([, text]) => text.length));
  const x = createXScale(allPoints.flatMap((point) => [point.x, point.xEnd ?? point.x]), left, right, Math.max(2.5, (right - left) / 95));
  const renderHorizontalLine = (name, value) => svg(`line.${name}`, { x1: left, x2: right, y1: y.toPixel(value), y2: y.toPixel(value) });

  // Series that all have one point at the same x would hide each other.
  const getDodgeOffset = (index) => (allPoints[0].x === allPoints.at(-1).x ? DODGE_PIXELS * (index - (series.length - 1) / 2) : 0);

  function renderLine(points) {
    const commands = points.map((point, index) =>
      (index && isStepped ? `H${x.toPixel(point.x)}V` : `${index ? "L" : "M"}${x.toPixel(point.x)},`) + y.toPixel(point.y));
    return svg("path.line", { d: `${commands.join("")}H${x.toPixel(points.at(-1).xEnd ?? points.at(-1).x)}` });
  }

  function renderBand(points) {
    const listCorners = (side) => points.map((point) => `${x.toPixel(point.x)},${y.toPixel(point.interval[side])}`);
    return points.length > 0 && svg(points.length > 1 ? "path.band" : "path.band.single", { d: `M${[...listCorners(0), ...listCorners(1).reverse()].join("L")}Z` });
  }

  function renderMarker(point) {
    markers.set(point, svg(allPoints.length > MAX_VISIBLE_MARKERS ? "circle.faint" : "circle", { cx: x.toPixel(point.x), cy: y.toPixel(point.y), r: 3.5 }));
    return markers.get(point);
  }

  return svg("svg", { width, height, "aria-hidden": "true" },
    y.ticks.map(([tick, text]) => [renderHorizontalLine("rule", tick), svg("text.end", { x: left - 8, y: y.toPixel(tick) + 4 }, text)]),
    x.ticks.map(([tick, text]) => svg("text.x-tick", { x: x.toPixel(tick), y: bottom + 18 }, text)),
    svg("text.title", { x: (left + right) / 2, y: height - 4 }, xTitle),
    svg("text.title", { transform: `translate(11,${(top + bottom) / 2}) rotate(-90)` }, yTitle),
    referenceLine && [renderHorizontalLine("level", referenceLine.y),
      svg("text.end.title", { x: right, y: y.toPixel(referenceLine.y) - 8 }, referenceLine.text)],
    series.map(({ points, color = "" }, index) => svg(`g.${color}`, { transform: `translate(${getDodgeOffset(index)})` },
      renderBand(points.filter((point) => point.interval)), renderLine(points), points.map(renderMarker))));
}
