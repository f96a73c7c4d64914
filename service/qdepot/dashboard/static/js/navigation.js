// Navigation and polling.

import { buildUrl, RequestError } from "./api.js";
import { announce, showConnected, showDisconnected } from "./ui/banners.js";

const SLOW_RESPONSE_MS = 8000;

export const refreshPage = () => dispatchEvent(new Event("refresh"));

/** `message` is announced on the next page. */
export function navigateTo(path, query, message) {
  if (message) addEventListener("hashchange", () => announce("good", message), { once: true });
  location.hash = buildUrl(path, query);
}

/** Changes the current page's query without adding a history entry or rendering. */
export function replaceQuery(query) {
  history.replaceState(history.state, "", buildUrl(location.hash.split("?")[0], query));
}

/** Calls `callback` every `intervalMs` while `node` is mounted, until it returns false. Failures mark the page as out of date. */
export async function pollWhileMounted(node, intervalMs, callback) {
  for (let shouldContinue = true; shouldContinue; ) {
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
    if (!node.isConnected) return;
    if (document.hidden) continue;
    const timer = setTimeout(() => node.isConnected && showDisconnected("The service is not responding."), SLOW_RESPONSE_MS);
    try {
      shouldContinue = await callback();
      showConnected();
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      if (!node.isConnected) return;
      if ([401, 404].includes(error.status)) return refreshPage();
      showDisconnected(error.status ? error.message : "The service is unreachable.");
    } finally {
      clearTimeout(timer);
    }
  }
}
