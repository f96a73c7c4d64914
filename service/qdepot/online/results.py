"""A loop's results, computed from its stored sums, and the record of one decision."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import get_args

import numpy as np

from qdepot.errors import NotFound
from qdepot.online import alerts
from qdepot.online.intervals import compare_arms, summarize_rewards
from qdepot.online.records import Allocation, DecisionDetails, JoinedState
from qdepot.online.service import describe_unknown_decision
from qdepot.online.sums import (
    DECISIONS,
    EPISODES,
    PERIODS_PER_LEVEL,
    REWARDS,
    SQUARED_REWARDS,
    SUM_COUNT,
    SumsBuilder,
    sum_by_key,
)
from qdepot.schemas.online import Arm, DecisionRecord
from qdepot.schemas.results import ArmComparison, ArmResult, Results, SeriesPoint, VersionResult
from qdepot.storage import decisions, loops, routes, statistics
from qdepot.storage.database import Transaction
from qdepot.storage.loops import Loop
from qdepot.storage.statistics import StatisticsKey, Sums

_MAX_VERSIONS = 100
# `since` inside a period is exact if the rest of that period has at most this many decisions.
_MAX_RECORDS_READ = 10_000

SumsByKey = Mapping[StatisticsKey, Sums]


def get_results(tx: Transaction, policy: str, since: datetime | None) -> Results:
    loop, now = loops.get_loop(tx, policy, running_only=False), time.time()
    sums: SumsByKey = statistics.read_sums(tx, loop.id)
    active_alerts = alerts.list_alerts(tx, loop, sums, now)
    if since:
        start = since.replace(tzinfo=since.tzinfo or UTC).timestamp()
        sums, used_start = _select_since(tx, loop, sums, start, now)
        since = since if used_start == start else datetime.fromtimestamp(used_start, UTC)
    allocation = get_current_allocation(tx, loop)
    by_arm = sum_by_key((key.arm, value) for key, value in sums.items())
    variance = _compute_reward_variance(sum(by_arm.values(), np.zeros(SUM_COUNT)))
    is_active = {"live": True, "canary": allocation.canary_id, "holdout": allocation.holdout}
    by_version = sum_by_key(
        ((key.version, key.arm), value)
        for key, value in sums.items()
        if key.version >= 0 and key.arm != "holdout"
    )
    return Results(
        arms=[
            _summarize_arm(arm, by_arm.get(arm, np.zeros(SUM_COUNT)), variance)
            for arm in get_args(Arm)
            if arm in by_arm or is_active[arm]
        ],
        comparisons=list_comparisons(sums, allocation),
        versions=[
            VersionResult(version=version, arm=arm, **summarize_rewards(by_version[version, arm], variance))
            for version, arm in sorted(by_version, reverse=True)[:_MAX_VERSIONS]
        ],
        series=_build_series(sums, variance),
        pending=decisions.count_pending(tx, loop.id),
        alerts=active_alerts,
        since=since,
    )


def get_current_allocation(tx: Transaction, loop: Loop) -> Allocation:
    return Allocation.from_route(routes.read_loop_route(tx, loop))


def list_comparisons(sums: SumsByKey, current: Allocation) -> list[ArmComparison]:
    """Compare live with the holdout, and the current or else the latest canary with live."""
    strata: defaultdict[Allocation, dict[str, Sums]] = defaultdict(dict, {current: {}})
    for (text, arm), value in sum_by_key(((key.allocation, key.arm), v) for key, v in sums.items()).items():
        strata[Allocation.deserialize(text)][arm] = value

    def compare(treatment: Arm, control: Arm, is_selected: Callable[[Allocation], object]) -> ArmComparison:
        selected = [arms for allocation, arms in strata.items() if is_selected(allocation)]
        pairs = [(arms[treatment], arms[control]) for arms in selected if arms.keys() >= {treatment, control}]
        estimate, interval, verdict, note = compare_arms(pairs)
        return ArmComparison(
            treatment=treatment,
            control=control,
            difference=estimate,
            interval=interval,
            verdict=verdict,
            decisions=round(sum(value[DECISIONS].sum() for pair in pairs for value in pair)),
            note=note,
        )

    comparisons = []
    if any(allocation.holdout for allocation in strata):
        comparisons.append(compare("live", "holdout", lambda allocation: allocation.holdout))
    if (latest := max(strata, key=lambda allocation: allocation.canary_id)).canary_id:
        comparison = compare("canary", "live", lambda allocation: allocation.canary_id == latest.canary_id)
        comparison.treatment_version, comparison.control_version = latest.canary_version, latest.live_version
        comparisons.append(comparison)
    return comparisons


def get_decision_record(tx: Transaction, policy: str, decision_id: str) -> DecisionRecord:
    loop = loops.get_loop(tx, policy, running_only=False)
    if "\0" in decision_id or not (records := decisions.find_decisions(tx, loop.id, [decision_id])):
        raise NotFound(describe_unknown_decision(loop, decision_id))
    record, details = records[0], DecisionDetails.deserialize(records[0].details)
    joined = JoinedState.deserialize(record.joined) if record.joined else None
    state, names = details.state, loop.config.features
    values = [None if value == "" else value for value in (state if isinstance(state, list) else [state])]
    is_named = None not in names and len(names) == len(values)
    state = dict(zip(names, values, strict=True)) if is_named else values if len(values) > 1 else values[0]
    return DecisionRecord(
        **details._asdict() | {"state": state},
        decision_id=record.id,
        recorded=True,
        episode=record.episode,
        reward=record.reward,
        terminated=record.episode is None or bool(record.terminated),
        status="pending" if joined is None else "expired" if joined.reward is None else "joined",
    )


def _select_since(
    tx: Transaction, loop: Loop, sums: SumsByKey, since: float, now: float
) -> tuple[SumsByKey, float]:
    """Return the sums of the decisions from `since` on, or from an earlier time, which is returned too."""
    split_keys = [key for key in sums if key.start < since < key.start + key.seconds]
    if split_keys:
        start, stop = min(key.start for key in split_keys), max(key.start + key.seconds for key in split_keys)
        records = decisions.list_in_stage(tx, loop.id, decisions.SETTLED, since, stop, _MAX_RECORDS_READ)
        records += decisions.list_in_stage(tx, loop.id, decisions.OUTDATED, 0, math.inf, _MAX_RECORDS_READ)
        if len(records) < _MAX_RECORDS_READ and since > now - loop.config.retention:
            builder = SumsBuilder(now)
            for record in records:
                details = DecisionDetails.deserialize(record.details)
                if record.joined and since <= details.time < stop:
                    builder.add_decision(record, details, JoinedState.deserialize(record.joined))
            later = [(key, value) for key, value in sums.items() if key.start >= stop]
            return sum_by_key([*builder.build_sums().items(), *later]), since
        since = start
    return {key: value for key, value in sums.items() if key.start >= since}, since


def _compute_reward_variance(sums: Sums) -> float:
    count = max(sums[DECISIONS].sum(), 1)
    return max(float(sums[SQUARED_REWARDS] / count - (sums[REWARDS].sum() / count) ** 2), 0)


def _summarize_arm(arm: Arm, sums: Sums, prior_variance: float) -> ArmResult:
    episode_count = round(sums[EPISODES].sum())
    mean_return = sums[REWARDS].sum() / episode_count if episode_count else None
    return ArmResult(
        arm=arm, episodes=episode_count, mean_return=mean_return, **summarize_rewards(sums, prior_variance)
    )


def _build_series(sums: SumsByKey, prior_variance: float) -> list[SeriesPoint]:
    if not sums:
        return []
    longest, span = max(key.seconds for key in sums), max(sums).start - min(sums).start
    seconds = longest * (span // (longest * (PERIODS_PER_LEVEL - 1)) + 1)
    periods = sum_by_key(((key.start - key.start % seconds, key.arm), value) for key, value in sums.items())
    return [
        SeriesPoint(time=start, arm=arm, **summarize_rewards(periods[start, arm], prior_variance))
        for start, arm in sorted(periods)
    ]
