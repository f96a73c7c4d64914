// Shows and changes the live alias: promotion, rollback and canary. Every change states which alias the page showed.

import { buildUrl, canWrite, getJson, sendJson } from "../api.js";
import { formatShare } from "../format.js";
import { refreshPage } from "../navigation.js";
import { createDialogButton, showConfirmDialog } from "../ui/actions.js";
import { announce } from "../ui/banners.js";
import { h } from "../ui/dom.js";
import { createField, createNumberInput, createSelect } from "../ui/fields.js";
import { renderBadge } from "../ui/layout.js";
import { describeLiveChange } from "./changes.js";

export function renderReleaseBadges({ aliases: { live }, online, retraining }) {
  return [
    live ? renderBadge(`v${live.version} live`, "succeeded") : renderBadge("Nothing live"),
    live?.canary && [" ", renderBadge(`v${live.canary.version} canary ${formatShare(live.canary.share)}`, "canary")],
    online && [" ", renderBadge("learning online", "running")],
    retraining?.last_job?.status === "failed" && [" ", renderBadge("retraining fails", "failed")],
  ];
}

export function createVersionSelect(policy, selectedVersion, attributes) {
  const formatOption = (number) => `Version ${number}${number === policy.aliases.live?.version ? " (live)" : ""}`;
  return createSelect(policy.versions.toReversed().map((number) => [number, formatOption(number)]), selectedVersion, attributes);
}

export function renderReleaseButtons(policy, version) {
  const { live } = policy.aliases;
  if (!canWrite()) return null;
  const setLiveAlias = (alias) => changeLiveAlias(policy, (conditions) => sendJson("PUT", `policy/${policy.id}/aliases/live`, { ...alias, ...conditions }));
  const createButton = (text, getOptions, kind = "promote") =>
    createDialogButton(text, getOptions, { label: `${text}: version ${version}`, focusKeys: `${kind}:${version} version:${version}` });
  const makePromotionDialog = (title, warning) => () => ({
    title,
    text: [`Every caller of ${policy.id} gets version ${version} from now on.`,
      live?.canary && ![live.version, live.canary.version].includes(version) && `The canary of version ${live.canary.version} ends.`, warning],
    action: () => setLiveAlias({ version }),
  });

  if (version === live?.version) return live.canary && h("div.row.end", createButton("End canary", makePromotionDialog("End the canary?")));
  return h("div.row.end",
    live && createButton(version === live.canary?.version ? "Change share" : "Canary", () => getCanaryDialogOptions(policy, version, setLiveAlias), "canary"),
    version < live?.version
      ? createButton("Roll back", makePromotionDialog(`Roll back to version ${version}?`, "New versions will not go live until you promote the newest."))
      : createButton("Promote", makePromotionDialog(`Promote version ${version}?`)));
}

/** The service chooses the rollback target. */
export function renderRollbackButton(policy) {
  const { id, versions, aliases: { live } } = policy;
  if (!canWrite() || !live || !(live.canary || versions[0] < live.version)) return null;
  return createDialogButton("Roll back live", () => ({
    title: `Roll back ${id}?`,
    text: live.canary ? "This ends the canary." : "This restores the most recently live older version.",
    confirmLabel: "Roll back",
    action: () => changeLiveAlias(policy, (conditions) => sendJson("POST", buildUrl(`policy/${id}/rollback`, conditions))),
  }));
}

/** Calls `send` with the expected alias, and again with `force` if the service asks for it and the user confirms. */
async function changeLiveAlias(policy, send, force) {
  const { live } = policy.aliases;
  try {
    const updated = await send({ expected_version: live?.version ?? 0, expected_canary: live?.canary?.version ?? 0, force });
    announce("good", describeLiveChange(live, updated.aliases.live) || "The release is unchanged.");
  } catch (error) {
    if (error.problem?.needs_force) {
      await showConfirmDialog({
        title: "This version may break callers",
        text: [error.message.replace(/[^.]*\bforce\b[^.]*\.?/g, "").trim(), "Continue only if the callers already send the states that it reads."],
        confirmLabel: "Serve it anyway",
        isDestructive: true,
        action: () => changeLiveAlias(policy, send, true),
      });
      return;
    }
    if (error.status !== 409 || !("current" in error.problem)) throw error;
    const current = (await getJson(`policy/${policy.id}`)).aliases.live;
    announce("warn", `Your change was not made, because this page was out of date. ${describeLiveChange(live, current)}`);
  }
  refreshPage();
}

function getCanaryDialogOptions(policy, version, setLiveAlias) {
  const { live } = policy.aliases;
  const share = createNumberInput({ min: 0, max: 100, required: true, value: Number((100 * (live.canary?.share ?? 0.1)).toPrecision(12)) });
  const isAutomatic = h("input", { type: "checkbox", checked: policy.online && (live.canary?.auto ?? false) });
  const readCanary = () => ({ version, share: Number((share.valueAsNumber / 100).toPrecision(14)), auto: isAutomatic.checked });
  return {
    title: `Try version ${version} as a canary`,
    text: [`It serves a share of the queries, and version ${live.version} serves the rest.`,
      live.canary && live.canary.version !== version && `It replaces the canary of version ${live.canary.version}.`],
    confirmLabel: "Set canary",
    fields: [createField("Share of queries (%)", share),
      policy.online && createField("Decide automatically", isAutomatic, "Promote it when its results are better, and end it when they are worse.")],
    action: () => setLiveAlias({ version: live.version, canary: readCanary() }),
  };
}
