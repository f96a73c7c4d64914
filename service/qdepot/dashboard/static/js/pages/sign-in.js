import { signIn } from "../api.js";
import { refreshPage } from "../navigation.js";
import { createErrorBox, createForm } from "../ui/actions.js";
import { h } from "../ui/dom.js";
import { createField } from "../ui/fields.js";

export function renderSignInPage() {
  const key = h("input", { type: "password", required: true, autofocus: true, autocomplete: "off" });
  const errors = createErrorBox();
  return h("div.card.sign-in",
    createForm(errors, () => signIn(key.value.trim()).then(refreshPage),
      h("h1", "Sign in"),
      h("p.muted", "An admin key can do everything. A read key can look, try states and export."),
      createField("Key", key, "It is kept in this tab only, until you sign out or close it."),
      errors,
      h("button.primary", "Sign in")));
}
