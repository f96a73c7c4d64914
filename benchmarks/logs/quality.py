"""The gap closed beside tuned peers, and the calibration of the reported intervals, for each log family.

`python -m benchmarks.logs.quality [LOGS_PER_SIZE [FIRST_SEED [FAMILY ...]]]` prints a row for each family.
"""

import json
import subprocess
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.logs.catalogue import HELD_OUT, TUNING, Family
from benchmarks.logs.peers import fit_peer_policies
from benchmarks.logs.reference_mdps import train_policy
from benchmarks.peers import create_peer_environment
from benchmarks.results import BenchmarkResult
from qdepot.confidence import Z_95

PLOT = Path(__file__).parents[2] / "docs" / "log-quality.png"
GAMMAS = (0.9, 0.99, 0.9995)
LOGS_PER_SIZE, FIRST_SEED = 25, 7000


@dataclass
class FamilyResult:
    kind: str
    gaps: list[list[float]] = field(default_factory=list)
    """By size and log."""
    peer_gaps: dict[str, list[list[list[float]]]] = field(default_factory=lambda: {"RaMDP": [], "SPIBB": []})
    """By size, log and setting."""
    scores: dict[float, list[tuple[float, float]]] = field(default_factory=lambda: {g: [] for g in GAMMAS})
    """For each log, the error of `value` and of `improvement`, in reported standard errors."""
    false_gains: list[bool] = field(default_factory=list)

    def get_tuned_means(self, peer: str) -> np.ndarray:
        """Return the mean for each size, under the setting that is best over all sizes."""
        means = np.mean(self.peer_gaps[peer], axis=1)
        return means[:, means.mean(axis=0).argmax()]

    def compute_leads(self) -> np.ndarray:
        return np.mean(self.gaps, axis=1) - np.maximum(*map(self.get_tuned_means, self.peer_gaps))

    def compute_coverage(self) -> np.ndarray:
        """Shape (n_gammas, 2): of `value` and of `improvement`."""
        return np.array([(np.abs(scores) <= Z_95).mean(axis=0) for scores in self.scores.values()])


def measure_family(name: str, family: Family, log_count: int, first_seed: int) -> FamilyResult:
    """Every problem and every log has its own seed. The intervals are checked on all but the largest size."""
    result = FamilyResult(family.kind, [[] for _ in family.row_counts])
    result.peer_gaps = {peer: [[] for _ in family.row_counts] for peer in result.peer_gaps}
    for seed in range(first_seed, first_seed + log_count):
        scenario = family.sample_scenario(seed)
        for size, row_count in enumerate(family.row_counts):
            rows = scenario.sample_rows(row_count, [zlib.crc32(name.encode()), seed, size])
            transitions = scenario.to_transitions(rows)
            for peer, policies in fit_peer_policies(rows, scenario.mdp).items():
                result.peer_gaps[peer][size].append(list(map(scenario.compute_gap_closed, policies)))
            is_one_step = (rows.next_state < 0).all()
            gammas = GAMMAS if size < 2 and not is_one_step else ()
            for gamma in dict.fromkeys((scenario.mdp.gamma, *gammas)):
                variant = scenario.with_gamma(gamma)
                trained = train_policy(transitions, seed, **variant.request)
                policy, report = variant.get_served_policy(trained.table), trained.report
                if gamma == scenario.mdp.gamma:
                    result.gaps[size].append(scenario.compute_gap_closed(policy))
                starts = np.unique(rows.state)
                value, logged = (
                    variant.mdp.compute_values(policy)[starts].mean(),
                    variant.behaviour_values[starts].mean(),
                )
                gain, gain_error = report.log.improvement, max(report.log.improvement_error, 1e-12)
                result.false_gains.append(gain > Z_95 * gain_error and value < logged)
                scores = (
                    (report.value - value) / max(report.value_error, 1e-12),
                    (gain - value + logged) / gain_error,
                )
                for key in GAMMAS if is_one_step else {gamma} & set(gammas):
                    result.scores[key].append(scores)
    return result


def format_family(result: FamilyResult) -> tuple[str, str]:
    def format_means(means: np.ndarray) -> str:
        return " / ".join(f"{100 * mean:.0f}" for mean in means)

    coverage = result.compute_coverage().min(axis=0)
    worse = f"{np.count_nonzero(np.less(result.gaps, 0))} of {np.size(result.gaps)} worse than the log"
    measured = f"{format_means(np.mean(result.gaps, axis=1))}; {worse}"
    measured += f"; coverage {coverage[0]:.0%} and {coverage[1]:.0%}"
    return measured, ", ".join(
        f"{peer} {format_means(result.get_tuned_means(peer))}" for peer in result.peer_gaps
    )


def summarize_families(label: str, results: list[FamilyResult]) -> Iterator[BenchmarkResult]:
    leads = np.concatenate([result.compute_leads() for result in results])
    plain = np.concatenate([result.compute_leads() for result in results if result.kind != "biased"])
    figure = f"{100 * leads.mean():+.1f} points; {100 * plain.mean():+.1f} without the biased families"
    yield BenchmarkResult(
        f"{label}: mean lead over the better tuned peer", figure, target="6", met=bool(leads.mean() >= 0.06)
    )
    figure = f"{100 * leads.min():+.1f} points; below -3 in {np.count_nonzero(leads < -0.03)} of {len(leads)}"
    yield BenchmarkResult(
        f"{label}: least lead in a family and size", figure, target="-3", met=bool(leads.min() >= -0.03)
    )
    coverage = np.array([result.compute_coverage() for result in results])
    figure = f"mean {coverage.mean():.1%}, least {coverage.min():.0%}"
    figure += f"; under 90% in {np.sum(coverage < 0.9)} of {coverage.size}"
    yield BenchmarkResult(
        f"{label}: coverage by family, gamma and estimate",
        figure,
        target="90%",
        met=bool(coverage.min() >= 0.9),
    )
    rates = {
        "significant gain for a worse policy": ([r.false_gains for r in results], 0.025),
        "worse than the log, outside rare losses": (
            [np.less(r.gaps, 0).ravel() for r in results if r.kind != "rare loss"],
            0.025,
        ),
        "worse than the log, rare losses at 500 rows": (
            [np.less(r.gaps[0], 0) for r in results if r.kind == "rare loss"],
            0.05,
        ),
    }
    for name, (events, limit) in rates.items():
        if events:
            flat = np.concatenate(events)
            figure = f"{flat.mean():.1%} of {len(flat):,}"
            yield BenchmarkResult(
                f"{label}: {name}", figure, target=f"under {limit:.1%}", met=bool(flat.mean() < limit)
            )


def measure(log_count: int = LOGS_PER_SIZE) -> Iterator[BenchmarkResult]:
    """Yield the summary of each group, and draw the results of its families."""
    groups = {}
    for label, families in (("Held-out families", HELD_OUT), ("Tuning families, new seeds", TUNING)):
        results = {
            name: measure_family(name, family, log_count, FIRST_SEED) for name, family in families.items()
        }
        yield from summarize_families(label, list(results.values()))
        groups[label] = []
        for name, result in results.items():
            gaps, sizes = np.mean(result.gaps, axis=1), families[name].row_counts
            means = gaps.tolist(), (gaps - result.compute_leads()).tolist()
            groups[label].append(
                [f"{name}, {sizes[0]:,} to {sizes[-1]:,}", *means, result.compute_coverage().min()]
            )
    command = [
        create_peer_environment("plots", "matplotlib"),
        "-P",
        Path(__file__).with_name("plot.py"),
        PLOT,
    ]
    subprocess.run(command, input=json.dumps(groups), text=True, check=True)


def print_families(log_count: int = LOGS_PER_SIZE, first_seed: int = FIRST_SEED, *names: str) -> None:
    families = HELD_OUT | TUNING
    for name in names or families:
        result = measure_family(name, families[name], log_count, first_seed)
        print(name, families[name].row_counts, *format_family(result), sep=" | ", flush=True)


if __name__ == "__main__":
    print_families(*map(int, sys.argv[1:3]), *sys.argv[3:])
