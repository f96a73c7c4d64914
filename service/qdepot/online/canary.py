"""Automatic canaries: promoted when their results are `better`, and ended when they are `worse`."""

from qdepot.online.results import get_current_allocation, list_comparisons
from qdepot.registry.promotion import promote_version
from qdepot.schemas.policies import LIVE
from qdepot.storage import loops, policies, statistics
from qdepot.storage.database import Database, Transaction
from qdepot.storage.loops import Loop


def apply_canary_verdict(database: Database, loop: Loop) -> None:
    with database.read() as tx:
        if not _has_automatic_canary(tx, loop):
            return
        allocation = get_current_allocation(tx, loop)
        result = list_comparisons(statistics.read_sums(tx, loop.id), allocation)[-1]
    if result.interval is None or result.verdict == "inconclusive":
        return
    is_better = result.verdict == "better"
    outcome = "promoted" if is_better else "ended"
    reason = (
        f"The automatic canary, version {allocation.canary_version}, was {outcome}: "
        f"it did {result.verdict} than version {allocation.live_version}, by {result.difference:+.4g} "
        f"({result.interval[0]:+.4g} to {result.interval[1]:+.4g}) over {result.decisions:,} decisions."
    )
    with database.write() as tx:
        if _has_automatic_canary(tx, loop) and get_current_allocation(tx, loop) == allocation:
            version = allocation.canary_version if is_better else allocation.live_version
            promote_version(tx, loop.policy, version, reason)
            # The measured winner serves until the next retraining.
            loops.update_loop(tx, loop.policy, newest_version=None)


def _has_automatic_canary(tx: Transaction, loop: Loop) -> bool:
    live = policies.get_policy(tx, loop.policy).aliases.get(LIVE)
    return bool(live and live.canary and live.canary.auto)
