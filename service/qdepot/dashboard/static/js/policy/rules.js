// A tree version as rules, with its feature importances, and as SQL.

import { getText } from "../api.js";
import { formatCount, formatEstimate, formatLabel, formatPercent, isDefined } from "../format.js";
import { createCopyButton } from "../ui/actions.js";
import { h, replaceContent } from "../ui/dom.js";
import { renderCard } from "../ui/layout.js";
import { renderAsync } from "../ui/tables.js";

const INITIAL_RULE_COUNT = 40;

/** The rule that answered the query panel's state is highlighted, and always listed. */
export function renderRules({ rules }, queryPanel) {
  const sortedRules = rules.toSorted((a, b) => b.share - a.share);
  const [list, footer] = [h("ol.rules", { "aria-label": "Rules" }), h("div.row")];
  let visibleCount = INITIAL_RULE_COUNT;
  let currentId;

  const renderRule = (rule) =>
    h("li", { "aria-current": rule.id === currentId && "true" },
      h("button.link.condition", { type: "button", onclick: () => queryPanel.selectState({ features: rule.example }) },
        rule.conditions.length ? rule.condition_texts.map((text, index) => [index ? " and " : "If ", h("strong", text)]) : "Always"),
      h("span.action", rule.action === null ? "no action" : formatLabel(rule.action)),
      h("small.muted", `Rule ${rule.id}`,
        isDefined(rule.share) && ` · ${formatPercent(rule.share, 2)} of the rows`,
        isDefined(rule.advantage) && ` · advantage ${rule.advantage > 0 ? "+" : ""}${formatEstimate(rule.advantage, rule.advantage_error)}`));

  function showRules() {
    const showMore = () => {
      visibleCount *= 4;
      showRules();
    };
    replaceContent(list, sortedRules.filter((rule, index) => index < visibleCount || rule.id === currentId).map(renderRule));
    replaceContent(footer, rules.length > visibleCount && h("button", { type: "button", onclick: showMore }, "Show more rules"));
  }

  queryPanel.watchDecision((decision) => {
    currentId = decision?.rule?.id;
    showRules();
  });
  return h("div.stack",
    h("p.muted", `${formatCount(rules.length, "rule")}, the most used first. Each state matches exactly one. `,
      "The advantage is how much more the action earns than the logged behaviour, for each matching decision, with its 95% interval."),
    list, footer);
}

export function renderSql({ policy, version }) {
  return renderAsync(async () => {
    const sql = h("pre.code", { tabindex: 0, "aria-label": "SQL" }, await getText(`policy/${policy}/rules`, { version, format: "sql" }));
    return h("div.stack", h("div.row.spread", h("p.muted", "One CASE expression that gives the action."), createCopyButton(sql, "Copy the SQL")), sql);
  });
}

export function renderImportanceCard(report) {
  const importances = Object.entries(report?.feature_importance ?? {}).sort(([, a], [, b]) => b - a);
  if (!importances.some(([, importance]) => importance > 0)) return null;
  return renderCard("Feature importance", null, h("div.stack",
    h("div.bars", importances.map(([name, importance]) =>
      [h("span", name), h("span.bar", { "--fraction": importance }), h("span.figure", formatPercent(Number(importance.toFixed(3)), 2))])),
    h("small.muted", "Each feature's share of the value that is lost when its values are shuffled.")));
}
