// The two banners above every page: the connection's status, and an announcement of what just changed.

import { h, replaceContent } from "./dom.js";
import { renderNotice } from "./layout.js";

const [connection, announcement] = [document.querySelector("#connection"), document.querySelector("#announcement")];
let lastResponseTime = new Date();

export function showConnected() {
  lastResponseTime = new Date();
  document.body.classList.remove("disconnected");
  connection.replaceChildren();
}

export function showDisconnected(reason) {
  const text = `${reason} This page is from ${lastResponseTime.toLocaleTimeString()}, and will update when the service responds.`;
  document.body.classList.add("disconnected");
  if (connection.textContent !== text) replaceContent(connection, renderNotice("bad", text));
}

export const clearAnnouncement = () => announcement.replaceChildren();

export function announce(variant, text) {
  const dismiss = () => {
    clearAnnouncement();
    document.querySelector("main").focus({ preventScroll: true });
  };
  replaceContent(announcement, renderNotice(`spread.${variant}`, h("span", text), h("button.link", { type: "button", onclick: dismiss }, "Dismiss")));
}
