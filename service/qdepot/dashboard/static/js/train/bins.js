// The bin edges field, with one line for each state feature.

import { h } from "../ui/dom.js";
import { createParameterField, makeParameterError } from "../ui/fields.js";

const LINE_PATTERN = /^(.+):([^:]*)$/;
const NUMBER_PATTERN = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const THOUSANDS_PATTERN = /^[-+]?\d{1,3}(,\d{3})+(\.\d+)?$/;
const HINT = "For continuous features. One line for each feature: its name, a colon, and ascending edges.";

/** `defaults` are the edges used when the field is blank. */
export function createBinsField(pageState, key, initialBins, defaults) {
  let featureNames = [];
  const formatBins = (bins) => Object.entries(bins ?? {})
    .filter(([, edges]) => edges.length)
    .map(([name, edges]) => `${(Array.isArray(bins) && featureNames[name]) || name}: ${edges.join(", ")}`)
    .join("\n");
  const control = pageState.bind(key, h("textarea", { rows: 3, spellcheck: "false", wrap: "off" }, formatBins(initialBins)));
  const node = createParameterField("bins", control, HINT);
  return {
    node,
    hasValue: () => Boolean(control.value.trim()),
    setFeatureNames(names) {
      featureNames = names ?? [];
      control.defaultValue = formatBins(initialBins);
      control.placeholder = formatBins(defaults) || `${featureNames[0] ?? "amount"}: 10, 100, 1000`;
      node.querySelector("small").textContent = featureNames.length ? `${HINT} The state has: ${featureNames.join(", ")}.` : HINT;
    },
    getValue: () => (control.value.trim() ? parseBins(control.value.trim()) : undefined),
  };
}

function parseBins(text) {
  const entries = text.split(/\s*\n\s*/).map(parseLine);
  const repeated = entries.find(([name], index) => entries.findIndex(([other]) => other === name) < index);
  if (repeated) throw makeParameterError("bins", `Bin edges: “${repeated[0]}” has two lines. Put its edges on one.`);
  return Object.fromEntries(entries);
}

function parseLine(line) {
  const [, name, list = ""] = LINE_PATTERN.exec(line) ?? [];
  const groups = list.replace(/[[\]]/g, "").replaceAll("−", "-").split(/[,;]?\s+|;/).filter(Boolean);
  // A comma between digits separates edges only in a JSON array, or in a list with no other separator.
  const isCompactList = list.trim().startsWith("[") || (groups.length === 1 && /,.*,|\./.test(groups[0]) && !THOUSANDS_PATTERN.test(groups[0]));
  const ambiguous = !isCompactList && groups.find((group) => /\d,\d/.test(group));
  if (ambiguous) {
    throw makeParameterError("bins", `Bin edges: “${ambiguous}” could be one number or several. Write numbers with a decimal point and no thousands separator, and a space after each comma, as in “9.5, 59.9, 1000”.`);
  }
  const texts = groups.flatMap((group) => group.split(",")).filter(Boolean);
  if (!texts.length || !texts.every((text) => NUMBER_PATTERN.test(text) && Number.isFinite(Number(text)))) {
    throw makeParameterError("bins", `Bin edges: “${line}” must be a name, a colon and numbers, such as “amount: 10, 100”.`);
  }
  return [name.trim(), texts.map(Number)];
}
