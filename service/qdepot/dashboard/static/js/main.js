// The router. Routes are in the URL fragment, so the dashboard works under any path prefix.

import { canWrite, hasKey, loadSession, signOut, throwUnreachable } from "./api.js";
import { clearPageStates } from "./page-state.js";
import { renderSignInPage } from "./pages/sign-in.js";
import { clearAnnouncement, showConnected } from "./ui/banners.js";
import { h, replaceContent } from "./ui/dom.js";
import { renderEmptyState } from "./ui/layout.js";

// A route is a pattern, the module in pages/ that is loaded to render it, and whether it needs an admin key.
const ROUTES = [
  [/^\/?(?:policies)?$/, "policies"],
  [/^\/policies\/(\w[\w.-]*)(?:\/(versions|results))?$/, "policy"],
  [/^\/jobs$/, "jobs"],
  [/^\/jobs\/(\w+)$/, "job"],
  [/^\/datasets$/, "datasets"],
  [/^\/datasets\/(\w[\w.-]*)$/, "dataset"],
  [/^\/train$/, "train", true],
  [/^\/import$/, "import", true],
  [/^\/online$/, "online", true],
];

const main = document.querySelector("main");
let latestRenderId = 0;

async function renderRoute(path, query) {
  const [pattern, moduleName, needsAdminKey] = ROUTES.find(([pattern]) => pattern.test(path)) ?? [];
  if (!pattern) return renderErrorPage("No such page", "The address may be mistyped.");
  try {
    const [{ default: renderPage }] = await Promise.all([import(`./pages/${moduleName}.js`).catch(throwUnreachable), loadSession()]);
    if (needsAdminKey && !canWrite()) return renderErrorPage("This page needs an admin key", "Sign out to enter another key.");
    return await renderPage(query, ...pattern.exec(path).slice(1));
  } catch (error) {
    if (error.status === 401) return renderSignInPage();
    if (error.status === undefined) reportError(error);
    return renderErrorPage(error.status === 404 ? "Not found" : "This page could not be loaded", error.message);
  }
}

function renderErrorPage(title, text) {
  // A reload, since a browser does not retry a module that failed to load.
  const retryButton = h("button", { type: "button", onclick: () => location.reload() }, "Try again");
  return renderEmptyState(h("h1", title), text, retryButton, h("a.button", { href: "#/policies" }, "See all policies"));
}

/** A refresh keeps the keyboard focus and the scroll position. */
async function showCurrentPage({ isRefresh = false } = {}) {
  const renderId = ++latestRenderId;
  const [path, query] = location.hash.slice(1).split("?");
  main.ariaBusy = String(!isRefresh);
  const page = await renderRoute(path, new URLSearchParams(query));
  if (renderId !== latestRenderId) return;
  // Content that loads later must not shorten the page in the meantime.
  main.style.minHeight = isRefresh ? `${main.offsetHeight}px` : "";
  replaceContent(main, page);
  main.ariaBusy = "false";
  showConnected();
  document.title = `${main.querySelector("h1").textContent} · qdepot`;
  document.querySelector("#sign-out").hidden = !hasKey();
  document.querySelector("#train").hidden = !canWrite();
  for (const link of document.querySelectorAll(".top nav a")) {
    const isCurrent = link.hash && `#${path.length > 1 ? path : "/policies"}`.startsWith(link.hash);
    link.ariaCurrent = isCurrent ? "page" : null;
  }
  if (!isRefresh) scrollTo(0, 0);
  if (!isRefresh || document.activeElement === document.body) (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  page.dispatchEvent(new Event("mounted"));
}

document.querySelector("#sign-out").addEventListener("click", () => {
  signOut();
  clearPageStates();
  clearAnnouncement();
  showCurrentPage();
});
addEventListener("hashchange", () => {
  clearAnnouncement();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  showCurrentPage();
});
addEventListener("refresh", () => showCurrentPage({ isRefresh: main.ariaBusy !== "true" }));
showCurrentPage();
