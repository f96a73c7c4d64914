"""Verdicts and alerts, on simulated sums."""

import numpy as np
import pytest

from qdepot.online import sums as layout
from qdepot.online.alerts import detect_changes
from qdepot.online.intervals import compare_arms
from qdepot.storage.statistics import StatisticsKey


def make_sums(rewards, clusters=None, rng=None):
    """Return the sums of one-step decisions, each in a random cluster unless `clusters` is given."""
    clusters = rng.integers(layout.CLUSTER_COUNT, size=len(rewards)) if clusters is None else clusters
    sums = np.zeros(layout.SUM_COUNT)
    sums[layout.REWARDS] = np.bincount(clusters, rewards, layout.CLUSTER_COUNT)
    sums[layout.DECISIONS] = sums[layout.EPISODES] = np.bincount(clusters, minlength=layout.CLUSTER_COUNT)
    sums[[layout.PROCESSED, layout.REWARDED]] = len(rewards)
    sums[layout.SQUARED_REWARDS] = np.square(rewards, dtype=float).sum()
    return sums


def run_experiment(sample_arm, look_count=20):
    """Return the first verdict when the results are read after each batch."""
    totals = np.zeros((2, layout.SUM_COUNT))
    for _ in range(look_count):
        totals += [sample_arm(0), sample_arm(1)]
        if (verdict := compare_arms([tuple(totals)]).verdict) != "inconclusive":
            return verdict
    return None


@pytest.mark.parametrize("kind", ["conversions", "rare_heavy_tailed", "correlated_users"])
def test_equal_arms_rarely_get_a_verdict(kind):
    rng = np.random.default_rng(1)

    def run_once():
        user_means, user_clusters = rng.normal(size=(2, 40)), rng.integers(layout.CLUSTER_COUNT, size=(2, 40))

        def sample_arm(arm):
            if kind == "conversions":
                return make_sums(rng.random(300) < 0.3, rng=rng)
            if kind == "rare_heavy_tailed":
                count = (475, 25)[arm]
                return make_sums((rng.random(count) < 0.02) * rng.lognormal(0, 1.5, count), rng=rng)
            users = rng.integers(40, size=300)
            return make_sums(rng.normal(user_means[arm, users]), user_clusters[arm, users])

        return run_experiment(sample_arm)

    assert sum(run_once() is not None for _ in range(60)) <= 2


@pytest.mark.parametrize(("rate", "verdict"), [(0.4, "better"), (0.2, "worse")])
def test_a_real_difference_is_settled(rate, verdict):
    rng = np.random.default_rng(2)
    for _ in range(10):
        assert (
            run_experiment(lambda arm: make_sums(rng.random((180, 420)[arm]) < (rate, 0.3)[arm], rng=rng))
            == verdict
        )


def test_changing_shares_do_not_confound_a_drifting_reward():
    rng = np.random.default_rng(3)
    phases = [((500, 9500), 0.2), ((5000, 5000), 0.6)]
    strata = [tuple(make_sums(rng.random(n) < rate, rng=rng) for n in counts) for counts, rate in phases]
    assert compare_arms(strata).verdict == "inconclusive"
    assert compare_arms([tuple(np.sum(strata, axis=0))]).verdict == "better"


def test_constant_rewards_differ_only_if_they_are_unequal():
    rng = np.random.default_rng(4)
    control = make_sums(np.full(7001, 0.1), rng=rng)
    assert compare_arms([(make_sums(np.full(333, 0.1), rng=rng), control)]).verdict == "inconclusive"
    assert compare_arms([(make_sums(np.full(333, 0.2), rng=rng), control)]).verdict == "better"


@pytest.mark.parametrize(
    ("open_count", "terminated_count", "length", "verdict"),
    [(1000, 0, 2, "inconclusive"), (0, 1000, 2, "better"), (1000, 0, 60, "worse")],
)
def test_episodes_are_compared_by_return_once_they_end(open_count, terminated_count, length, verdict):
    """The treatment's episodes are twice as long, with a lower reward per decision and a higher return."""
    rng = np.random.default_rng(5)
    arms = [make_sums(rng.normal(mean * length, 1, 1000), rng=rng) for mean in (1.5, 1)]
    for sums, factor in zip(arms, (2, 1), strict=True):
        sums[layout.DECISIONS] *= factor * length
        sums[[layout.OPEN_EPISODES, layout.TERMINATED_EPISODES]] = open_count, terminated_count
    assert compare_arms([tuple(arms)]).verdict == verdict


@pytest.mark.parametrize(
    ("phases", "expected"),
    [
        ([{}, {}, {}], []),
        ([{}, {"rate": 0.6}], []),
        ([{}, {}, {"rate": 0.15}], ["reward_falling"]),
        ([{}, {"rate": 0.15}, {}], []),
        ([{}, {"rewarded": 0}], ["rewards_stopped"]),
        ([{"rewarded": 0}], ["rewards_stopped"]),
        ([{}, {"unknown": 0.2}], ["unknown_states_rising"]),
    ],
)
def test_alerts_report_present_changes(phases, expected):
    rng, sums = np.random.default_rng(6), {}
    for phase in phases:
        for _ in range(20):
            period = make_sums(rng.random(100) < phase.get("rate", 0.3), rng=rng)
            period[layout.REWARDED] *= phase.get("rewarded", 1)
            period[layout.UNKNOWN_STATES] = rng.binomial(100, phase.get("unknown", 0.01))
            sums[StatisticsKey(len(sums), 1, "live", 1, "[0]")] = period
    assert [alert.code for alert in detect_changes(sums, now=100)] == expected
