// Layout components.

import { formatDateTime, formatIdentifier, formatRelativeTime } from "../format.js";
import { h } from "./dom.js";

export const renderHeading = (title, subtitle, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p.muted", subtitle)), h("div.row", actions));

export const renderCard = (title, toolbar, ...content) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), toolbar), content);

export const renderEmptyState = (title, text, ...actions) => h("div.empty", title, h("p.muted", text), h("div.row", actions));

export const renderBadge = (text, variant = "") => h(`span.badge.${variant}`, text);

/** An unfinished status is shown as unknown while the service does not respond. */
export const renderStatusBadge = (status) => (["queued", "running"].includes(status)
  ? [renderBadge(formatIdentifier(status), `${status}.while-connected`), renderBadge("Unknown", "while-disconnected")]
  : renderBadge(formatIdentifier(status), status));

export const renderAutomaticBadge = (record) => record.automatic && [" ", renderBadge("automatic")];

export const renderNotice = (variant, ...content) => h(`div.notice.${variant}`, content);
export const renderTime = (time) => h("time", { datetime: time, title: formatDateTime(time) }, formatRelativeTime(time));

/** `pairs` are [term, value]. Falsy entries are omitted. */
export const renderDefinitionList = (pairs) =>
  h("dl.facts", pairs.filter(Boolean).map(([term, value]) => h("div", h("dt", term), h("dd", value))));

export const renderTabs = (label, links) =>
  h("nav.tabs", { "aria-label": label },
    links.map(([text, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "page" }, text)));
