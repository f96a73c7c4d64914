// Chart scales. Each has `toPixel(value)`, and `ticks` as pairs of a value and its text.

import { formatCompact } from "../format.js";

const TIME_STEPS_SECONDS = [1, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, ...[1, 2, 7, 14, 30, 90, 365].map((days) => days * 86400)];

/** Maps the range of `values` to pixels, with about `tickCount` ticks at round numbers. */
export function createLinearScale(values, startPixel, endPixel, tickCount) {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  const magnitude = Math.max(Math.abs(low), Math.abs(high));
  // A smaller range is rounding error.
  if (high - low <= magnitude * 1e-10) [low, high] = [low - (magnitude / 10 || 1), high + (magnitude / 10 || 1)];
  const rawStep = Math.max((high - low) / tickCount, values.every(Number.isInteger) ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rawStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 1.3 >= rawStep);
  const tickValues = listMultiples(step, low, high);
  return { ticks: formatTicks(tickValues, step), toPixel: makeInterpolator(low, high, startPixel, endPixel) };
}

export function createLogScale(values, startPixel, endPixel, tickCount) {
  const { ticks, toPixel } = createLinearScale(values.map(Math.log10), startPixel, endPixel, tickCount);
  const exponents = new Set(ticks.map(([tick]) => Number(tick.toFixed(6))).filter(Number.isInteger));
  return { ticks: [...exponents].map((exponent) => [10 ** exponent, formatCompact(10 ** exponent)]), toPixel: (value) => toPixel(Math.log10(value)) };
}

/** `values` are epoch milliseconds. Ticks are at round local times. */
export function createTimeScale(values, startPixel, endPixel, tickCount) {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  if (low === high) [low, high] = [low - 60_000, high + 60_000];
  const stepSeconds = TIME_STEPS_SECONDS.find((seconds) => seconds * 1000 * tickCount >= high - low) ?? TIME_STEPS_SECONDS.at(-1);
  const offset = new Date(low).getTimezoneOffset() * 60_000;
  const formatTick = (time) => {
    const isMidnight = (time - offset) % 86_400_000 === 0;
    const options = isMidnight ? { day: "numeric", month: "short" } : { timeStyle: stepSeconds < 60 ? "medium" : "short", hourCycle: "h23" };
    return new Date(time).toLocaleString([], options);
  };
  const tickValues = listMultiples(stepSeconds * 1000, low - offset, high - offset).map((time) => time + offset);
  return { ticks: tickValues.map((time) => [time, formatTick(time)]), toPixel: makeInterpolator(low, high, startPixel, endPixel) };
}

/** Shows the digits that tell ticks `step` apart. */
function formatTicks(values, step) {
  const isCompact = step >= 1e4 && values.every((value) => Number(value.toPrecision(3)) === value);
  const fractionDigits = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  const formatValue = (value) => {
    if (fractionDigits > 10 || step >= 1e14) return String(Number(value.toPrecision(13)));
    return isCompact ? formatCompact(value) : value.toLocaleString("en", { maximumFractionDigits: fractionDigits });
  };
  return values.map((value) => [value, formatValue(value || 0).replace("-", "−")]);
}

function listMultiples(step, low, high) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

const makeInterpolator = (low, high, startPixel, endPixel) => (value) =>
  Number((startPixel + ((value - low) / (high - low)) * (endPixel - startPixel)).toFixed(1));
