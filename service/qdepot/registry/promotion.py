"""Whether a new version becomes `live`, and the transaction that stores it."""

import math
from typing import NamedTuple

from qdepot.policy.comparison import ConstraintViolation, GateResult, Incompatibility
from qdepot.registry import retraining
from qdepot.schemas.policies import LIVE, Alias, Imported, TableLayout
from qdepot.schemas.report import Curve, Report
from qdepot.storage import aliases, loops, versions
from qdepot.storage.aliases import LiveVersion
from qdepot.storage.database import Transaction
from qdepot.storage.job_claims import JobAttempt, JobSpec


class PromotionDecision(NamedTuple):
    promote: bool
    reason: str


def needs_comparison(spec: JobSpec, live: LiveVersion) -> bool:
    return spec.request.get("promote", "auto") == "auto" and not live.held


def decide_promotion(
    spec: JobSpec, live: LiveVersion | None, comparison: GateResult | None
) -> PromotionDecision:
    """`comparison` is None if the live table is corrupted. Without `needs_comparison`, it only warns."""
    mode, held = spec.request.get("promote", "auto"), live is not None and live.held
    # A retraining trigger's `always` predates the hold, so it does not override it.
    if mode == "never" or (mode == "always" and not (held and spec.automatic)):
        warning = f" {comparison.reason}" if isinstance(comparison, Incompatibility) else ""
        return PromotionDecision(mode == "always", f"The request has promote: {mode}.{warning}")
    if live is None:
        return PromotionDecision(True, "It is the first version to be served.")
    if held:
        reason = "A rollback or a canary made by hand holds until the newest version is promoted."
        return PromotionDecision(False, reason)
    if comparison is None:
        return PromotionDecision(True, f"The live version, {live.ref.version}, is corrupted.")
    return decide_from_comparison(comparison)


def decide_from_comparison(comparison: GateResult) -> PromotionDecision:
    if isinstance(comparison, Incompatibility):
        return PromotionDecision(False, comparison.reason)
    if isinstance(comparison, ConstraintViolation):
        return PromotionDecision(True, comparison.reason)
    candidate, baseline, margin = comparison.candidate, comparison.baseline, comparison.margin
    values = f"its value is {candidate:.6g} against {baseline:.6g}, evaluated {comparison.basis}"
    difference, required = candidate - baseline, comparison.required_difference
    if required is not None and math.isfinite(difference):
        low, high = difference - margin, difference + margin
        values += f". The difference is {difference:+.3g}, with a 95% interval from {low:.3g} to {high:.3g}"
    if candidate < baseline - margin or (math.isnan(candidate) and not math.isnan(baseline)):
        return PromotionDecision(False, f"It does worse than the live version: {values}.")
    if candidate > baseline + margin:
        return PromotionDecision(True, f"It does better than the live version: {values}.")
    if required is not None and difference < required:
        return PromotionDecision(
            False, f"The log does not show that it is as good as the live version: {values}."
        )
    return PromotionDecision(True, f"It does not do measurably worse than the live version: {values}.")


def promote_version(tx: Transaction, policy: str, version: int, reason: str) -> None:
    """Point `live` at `version` alone, without a hold."""
    aliases.write_alias(tx, policy, LIVE, Alias(version=version), reason, held=False)


def register_trained_version(
    tx: Transaction,
    attempt: JobAttempt,
    staged: versions.StagedVersion,
    report: Report,
    curve: Curve,
    live: LiveVersion | None,
    comparison: GateResult | None,
) -> bool:
    """Store the version, decide on its promotion and complete the job, unless `attempt` is stale.

    Return False and write nothing if the live version is no longer `live`: the caller must compare again.
    """
    if (spec := attempt.find_spec(tx)) is None:
        return True
    if aliases.find_live_version(tx, spec.policy) != live:
        return False
    report_json = report.model_dump(mode="json")
    trained_on = spec.source and spec.source.model_dump(exclude={"layout"})
    provenance = {
        "job": attempt.job_id,
        "automatic": spec.automatic,
        "request": spec.request,
        "trained_on": trained_on,
    }
    version = versions.insert_version(tx, spec.policy, staged, report=report_json, **provenance)
    promote, reason = decide_promotion(spec, live, comparison)
    if promote and spec.automatic and retraining.has_unpromoted_request(tx, spec):
        promote, reason = False, "A request with promote: never was made on the same rows."
    if promote:
        promote_version(tx, spec.policy, version, reason)
    elif spec.automatic and spec.request.get("promote") != "never" and staged.has_posterior:
        loops.update_loop(tx, spec.policy, newest_version=version)
    columns = {"version": version, "promoted": promote, "reason": reason}
    attempt.complete_job(tx, report=report_json, curve=curve.model_dump(), **columns)
    retraining.update_trigger(tx, attempt.job_id, spec, report)
    return True


def register_imported_version(
    tx: Transaction, policy: str, staged: versions.StagedVersion, layout: TableLayout
) -> Imported:
    """Store the version, and promote it only if the policy has no live version."""
    version = versions.insert_version(tx, policy, staged)
    if promote := aliases.find_live_version(tx, policy) is None:
        reason = "Imported as the first version to be served."
        promote_version(tx, policy, version, reason)
    return Imported(**dict(versions.get_version(tx, policy, version)), layout=layout, promoted=promote)
