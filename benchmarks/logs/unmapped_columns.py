"""One-step logs with unmapped columns, as tables of raw values. Action A is the best in every state."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv

from qdepot.data.codec import decode_transitions
from qdepot.data.transitions import Transitions
from qdepot.formats.transitions.upload_parser import UploadParser
from qdepot.schemas.datasets import ColumnNames

Table = dict[str, np.ndarray]
START_TIME = np.datetime64("2026-01-01T00:00:00")


def parse_table(table: Table, **names: object) -> Transitions:
    """Return the rows as an upload of their CSV stores them."""
    body, parser = io.BytesIO(), UploadParser(ColumnNames(**names), None)
    pyarrow.csv.write_csv(pa.table(table), body)
    body.seek(0)
    chunks = list(parser.parse_file(body, "csv", use_arrow=True))
    return decode_transitions(parser.schema, chunks)


def take_rows(table: Table, index: np.ndarray) -> Table:
    return {name: column[index] for name, column in table.items()}


def make_table(
    rng: np.random.Generator, is_b: np.ndarray, reward: np.ndarray, **columns: np.ndarray
) -> Table:
    state, done = rng.integers(3, size=len(reward)), np.ones(len(reward), int)
    return {
        "state": state,
        "action": np.where(is_b, "B", "A"),
        "reward": reward * 1.0,
        "done": done,
    } | columns


def make_confounded_table(rng: np.random.Generator, level: np.ndarray, **columns: np.ndarray) -> Table:
    """Rows with a high `level`, from 0 to 1, succeed more often, and mostly received B."""
    is_b = rng.random(len(level)) < 0.1 + 0.8 * level
    return make_table(rng, is_b, rng.random(len(level)) < (0.1 + 0.6 * level) * (1 - 0.2 * is_b), **columns)


def sample_binary_xor(rng: np.random.Generator, count: int) -> Table:
    first, second = rng.random((2, count)) < [[0.5], [rng.uniform(0.3, 0.5)]]
    return make_confounded_table(rng, first ^ second, first=first, second=np.where(second, "web", "app"))


def sample_continuous_xor(rng: np.random.Generator, count: int) -> Table:
    first, second = rng.standard_normal((2, count)).round(3)
    return make_confounded_table(rng, first * second > 0, first=first, second=second)


def sample_matching_labels(rng: np.random.Generator, count: int) -> Table:
    first, second = rng.choice(["de", "fr", "it"], (2, count))
    return make_confounded_table(rng, first == second, first=first, second=second)


def sample_identifier(rng: np.random.Generator, count: int, *, rows_per_id: int, is_text: bool) -> Table:
    ids = rng.integers(count // rows_per_id, size=count)
    level = rng.random(count // rows_per_id)[ids]
    return make_confounded_table(rng, level, first=np.char.add("c", ids.astype(str)) if is_text else ids)


def sample_exact_segment(rng: np.random.Generator, count: int) -> Table:
    is_member = rng.random(count) < 0.5
    is_b = rng.random(count) < 0.1 + 0.8 * is_member
    return make_table(rng, is_b, 2 + rng.choice([2, 10]) * is_member - is_b, first=is_member)


def sample_exact_amount(rng: np.random.Generator, count: int) -> Table:
    amount = rng.lognormal(3, 0.6, count).round(2)
    is_b = rng.random(count) < np.where(amount > 22, 0.9, 0.1)
    return make_table(rng, is_b, amount * np.where(is_b, 0.8, 1), first=amount)


def sample_separated_rewards(rng: np.random.Generator, count: int) -> Table:
    is_member = rng.random(count) < 0.5
    is_b = rng.random(count) < 0.1 + 0.8 * is_member
    return make_table(rng, is_b, 12 * is_member - is_b + rng.standard_normal(count), first=is_member)


def sample_shuffled_drift(rng: np.random.Generator, count: int, *, is_rollout: bool) -> Table:
    """Either B was the better action until recently, or both rates rose while B was rolled out."""
    progress = rng.permutation(count) / count
    time = START_TIME + (progress * 90 * 86_400).astype(int)
    if is_rollout:
        return make_confounded_table(rng, progress, created=time)
    is_b = rng.random(count) < 0.5
    return make_table(
        rng, is_b, rng.random(count) < 0.6 + is_b * np.where(progress < 0.85, 0.2, -0.3), created=time
    )


CONFOUNDED: dict[str, Callable[[np.random.Generator, int], Table]] = {
    "XOR of two flags": sample_binary_xor,
    "XOR of two signs": sample_continuous_xor,
    "two labels that match": sample_matching_labels,
    "text id, 4 rows each": partial(sample_identifier, rows_per_id=4, is_text=True),
    "numeric id, 10 rows each": partial(sample_identifier, rows_per_id=10, is_text=False),
    "numeric id, 100 rows each": partial(sample_identifier, rows_per_id=100, is_text=False),
    "segment that fixes the reward": sample_exact_segment,
    "amount that fixes the reward": sample_exact_amount,
    "segment that separates the rewards": sample_separated_rewards,
}
"""The confounders are the columns `first` and, if there is one, `second`."""
SHUFFLED = {
    "best action": partial(sample_shuffled_drift, is_rollout=False),
    "base rate": partial(sample_shuffled_drift, is_rollout=True),
}
"""The time is the column `created`."""
