// Buttons, forms and dialogs that run an async action, with a busy state and error display.

import { hasKey, RequestError } from "../api.js";
import { refreshPage } from "../navigation.js";
import { announce } from "./banners.js";
import { h, replaceContent } from "./dom.js";
import { renderNotice } from "./layout.js";
import { explainParameters, revealParameter } from "./parameters.js";

export const createErrorBox = () => h("div.errors", { role: "alert" });

/** In a form, the message names controls instead of API parameters, and the first of them is revealed. */
export function showError(box, error) {
  if (!(error instanceof RequestError)) reportError(error);
  const hint = error.status === 403 && hasKey() && " Sign out to enter another key.";
  const form = box.closest("form");
  const { text, parameters } = form && error.status === 422 ? explainParameters(error.message) : { text: error.message, parameters: [] };
  const notice = renderNotice("bad", text, hint);
  replaceContent(box, notice);
  if (!form || !revealParameter(form, error.problem?.parameters ?? parameters, notice)) box.scrollIntoView({ block: "nearest" });
}

/** Runs `action` unless `control` is busy. A 401 for the stored key shows the sign-in page. */
export async function runAction(control, errorContainer, action) {
  if (control.ariaBusy === "true") return;
  const hadKey = hasKey();
  control.ariaBusy = "true";
  replaceContent(errorContainer);
  for (const notice of control.querySelectorAll(".field-error")) notice.remove();
  try {
    await action();
  } catch (error) {
    if (error.status === 401 && hadKey) refreshPage();
    else showError(errorContainer, error);
  } finally {
    control.ariaBusy = "false";
  }
}

export const createButton = (text, errorContainer, action, classes = "") =>
  h(`button.${classes}`, { type: "button", onclick: (event) => runAction(event.currentTarget, errorContainer, action) }, text);

/** The options for `showConfirmDialog` are computed on each click, and may be a promise. */
export const createDialogButton = (text, getOptions, { classes = "", label, focusKeys } = {}) =>
  h(`button.${classes}`, { type: "button", "aria-label": label, "data-focus-keys": focusKeys, onclick: () => openDialog(text, getOptions) }, text);

async function openDialog(confirmLabel, getOptions) {
  try {
    const options = await getOptions();
    if (!document.querySelector("dialog[open]")) await showConfirmDialog({ confirmLabel, ...options });
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    if (error.status === 401) refreshPage();
    else announce("bad", error.message);
  }
}

export function createCopyButton(source, label) {
  async function copyText({ currentTarget: button }) {
    getSelection().selectAllChildren(source);
    // The Clipboard API needs a secure context. Elsewhere the text is only selected.
    const isCopied = await navigator.clipboard?.writeText(source.textContent).then(() => true, () => false);
    button.textContent = isCopied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
  return h("button.quiet", { type: "button", "aria-label": label, "aria-live": "polite", onclick: copyText }, "Copy");
}

export function createForm(errorContainer, action, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    runAction(event.currentTarget, errorContainer, action);
  };
  return h("form.stack", { onsubmit }, content);
}

/** Shows a modal dialog that stays open, with the error, if `action` fails. Resolves to true if it succeeded. `text` has one or more paragraphs. */
export function showConfirmDialog({ title, text, confirmLabel, isDestructive, fields, action = () => {} }) {
  const errorContainer = createErrorBox();
  const handleConfirm = async () => {
    await action();
    dialog.close("done");
  };
  const dialog = h("dialog", { "aria-label": title },
    createForm(errorContainer, handleConfirm, h("h2", title), [text].flat().filter(Boolean).map((paragraph) => h("p.muted", paragraph)), fields, errorContainer,
      h("div.row.end",
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h(isDestructive ? "button.danger" : "button.primary", confirmLabel))));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    }));
}
