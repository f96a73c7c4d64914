// Tables, paginated lists and asynchronously loaded content.

import { pollWhileMounted } from "../navigation.js";
import { getPageState } from "../page-state.js";
import { createErrorBox, runAction } from "./actions.js";
import { h, replaceContent } from "./dom.js";

/** A column is [heading, renderCell, classes]. Narrow screens hide "wide" columns, and give "tools" and "own-line" columns a line. Falsy columns are omitted. */
export function renderTable(label, allColumns, items) {
  const columns = allColumns.filter(Boolean);
  const head = columns.map(([text, , classes = ""]) => h(`th.${classes}`, { scope: "col" }, text));
  const renderRow = (item) => h("tr", columns.map(([, renderCell, classes = ""]) => h(`td.${classes}`, renderCell(item))));
  return h("div.scroll", h("table", { "aria-label": label }, h("thead", h("tr", head)), h("tbody", items.map(renderRow))));
}

/**
 * `loadContent(cursor)` returns {items, next}, which `renderPage` renders. `refreshIntervalMs` enables polling.
 * The position is kept in the page's state under `key`, so that Back and a refresh return to it.
 */
export async function createPaginatedList(key, loadContent, renderPage, { refreshIntervalMs } = {}) {
  const pageState = getPageState();
  const [content, errors] = [h("div.stack"), createErrorBox()];
  const node = h("div.stack", content, errors);
  let cursors = pageState.get(`cursors:${key}`) ?? [null];
  let renderedSnapshot;

  async function showPage(cursorStack) {
    const previousCursors = cursors;
    const page = await loadContent(cursorStack.at(-1));
    const snapshot = JSON.stringify([cursorStack, page]);
    if (cursors !== previousCursors || snapshot === renderedSnapshot) return;
    if (!page.items?.length && cursorStack.length > 1) return showPage(cursorStack.slice(0, -1));
    if (cursorStack !== cursors) pageState.set(`cursors:${key}`, cursorStack);
    [cursors, renderedSnapshot] = [cursorStack, snapshot];
    const pager = h("div.pager",
      h("span.muted", `Page ${cursorStack.length.toLocaleString("en")}`),
      createPagerButton("Previous", cursorStack.length > 1 && cursorStack.slice(0, -1)),
      createPagerButton("Next", page.next && [...cursorStack, page.next]));
    replaceContent(content, renderPage(page), (cursorStack.length > 1 || Boolean(page.next)) && pager);
  }

  // Not `disabled`, which would lose keyboard focus on the last page.
  function createPagerButton(text, cursorStack) {
    const onclick = () => cursorStack && runAction(node, errors, () => showPage(cursorStack));
    return h("button", { type: "button", "aria-disabled": String(!cursorStack), onclick }, text);
  }

  await showPage(cursors);
  if (refreshIntervalMs) pollWhileMounted(node, refreshIntervalMs, () => showPage(cursors).then(() => true));
  return node;
}

/** Returns a placeholder at once, and fills it when `loadContent` resolves. */
export function renderAsync(loadContent) {
  const [node, errors] = [h("div.async-content"), createErrorBox()];
  runAction(node, errors, async () => replaceContent(node, await loadContent()));
  return h("div", node, errors);
}
