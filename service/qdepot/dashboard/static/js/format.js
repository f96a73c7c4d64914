// Formats numbers, times and identifiers for display.

import { getConstants } from "./api.js";

const DECIMAL_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 4, maximumFractionDigits: 0, roundingPriority: "morePrecision" });
const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const RELATIVE_TIME_FORMAT = new Intl.RelativeTimeFormat("en");
const TIME_UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

export function formatNumber(value) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  const text = size && (size < 1e-4 || size >= 1e12) ? value.toExponential(2) : DECIMAL_FORMAT.format(value || 0);
  return text.replace("-", "−");
}

/** The half-width of a 95% confidence interval. */
export const getMarginOfError = (standardError) => getConstants().z_95 * (standardError ?? 0);

/** Rounds `value` to the second significant digit of `scale`, unless that is 0. */
export function formatAtScale(value, scale) {
  const unit = 10 ** (Math.floor(Math.log10(scale)) - 1);
  return formatNumber(unit ? Math.round(value / unit) * unit : value);
}

export const formatInterval = (interval) => interval?.map((bound) => formatAtScale(bound, interval[1] - interval[0])).join(" to ") ?? "–";

export const formatRounded = (value) => formatNumber(Number(value.toPrecision(2)));

/** Formats "value ± margin", rounded to the margin's second significant digit. */
export function formatEstimate(value, standardError) {
  if (!standardError || value === null) return formatNumber(value);
  const margin = getMarginOfError(standardError);
  return `${formatAtScale(value, margin)} ±\u00a0${formatRounded(margin)}`;
}

export const formatCompact = (value) => COMPACT_FORMAT.format(value);

/** Rounds to `digits` significant digits, or to more where that would give 100% for another value. */
export function formatPercent(fraction, digits = 3) {
  const percent = Number((100 * fraction).toPrecision(digits));
  if (Math.abs(percent) === 100 && Math.abs(fraction) !== 1 && digits < 17) return formatPercent(fraction, digits + 1);
  return `${percent.toLocaleString("en", { maximumFractionDigits: 20 })}%`.replace("-", "−");
}

/** A share that a user has set is shown with all its digits. */
export const formatShare = (fraction) => formatPercent(fraction, 12);

/** A state or an action as text. One with several features is a JSON array. */
export const formatLabel = (label) => (typeof label === "object" ? JSON.stringify(label) : String(label));

export const formatList = (items) => new Intl.ListFormat("en-GB").format(items);
export const isDefined = (value) => value !== null && value !== undefined;
export const formatCount = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const formatIdentifier = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export function formatDuration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

export function formatRelativeTime(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const [unit, size] = TIME_UNITS.find(([, size]) => seconds >= size) ?? [];
  return unit ? RELATIVE_TIME_FORMAT.format(-Math.floor(seconds / size), unit) : "just now";
}

export const formatDateTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const ALGORITHM_LABELS = {
  q_learning: "Q-learning",
  double_q: "Double Q-learning",
  sarsa: "SARSA",
  expected_sarsa: "Expected SARSA",
  value_iteration: "Value iteration",
};

/** What a value was computed under. Values are comparable only if this is equal. */
export function formatDiscounting(request) {
  if (!request) return "unknown gamma";
  return `gamma ${request.gamma ?? (request.horizon ? 1 : 0.99)}${request.horizon ? `, horizon ${request.horizon}` : ""}`;
}

/** The environment or dataset of a training request. An imported version has no request. */
export const formatTrainingSource = (request) => (request ? (request.env ?? request.dataset ?? "Inline rows") : "Imported table");
