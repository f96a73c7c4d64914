"""Policy evaluation that is independent of the service's implementation, and a maze generator."""

import random
from collections import defaultdict
from functools import cache
from itertools import product

import gymnasium
import numpy as np

from qdepot.policy.qtable import QTable

_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}


def get_served_action(table: QTable, observation: object) -> int | None:
    _, state = table.states.encode(observation)
    return None if table.policy[state] < 0 else int(table.policy[state])


def run_episode(table: QTable, env: gymnasium.Env, seed: int, max_steps: int = 100_000) -> tuple[float, list]:
    """Return the total reward and the observations. A state without a served action gets action 0."""
    observation, _ = env.reset(seed=seed)
    total, path = 0.0, [observation]
    while len(path) <= max_steps:
        observation, reward, terminated, truncated, _ = env.step(get_served_action(table, observation) or 0)
        total += float(reward)
        path.append(observation)
        if terminated or truncated:
            break
    return total, path


def estimate_mean_return(table: QTable, env_id: str, episodes: int) -> float:
    env = gymnasium.make(env_id)
    return float(np.mean([run_episode(table, env, seed)[0] for seed in range(episodes)]))


def compute_blackjack_return(table: QTable | None) -> float:
    """Return the exact expected return in Blackjack-v1, or the optimum if `table` is None."""

    @cache
    def get_value(hard: int, ace: bool, shown: int, natural: bool = False) -> float:
        if hard > 21:
            return -1
        total = _score_hand(hard, ace)
        stick = sum(
            weight * (not dealt_natural if natural else np.sign(total - final))
            for (final, dealt_natural), weight in _play_dealer(shown, shown == 1, 1).items()
        )
        hit = sum(weight * get_value(hard + card, ace or card == 1, shown) for card, weight in _CARDS.items())
        if table is None:
            return max(stick, hit)
        return hit if get_served_action(table, (total, shown, total != hard)) else stick

    return sum(
        _CARDS[a] * _CARDS[b] * _CARDS[shown] * get_value(a + b, 1 in (a, b), shown, {a, b} == {1, 10})
        for a, b, shown in product(_CARDS, repeat=3)
    )


def _score_hand(hard: int, ace: bool) -> int:
    return hard + 10 if ace and hard <= 11 else hard


@cache
def _play_dealer(hard: int, ace: bool, cards: int) -> dict[tuple[int, bool], float]:
    """Return the probability of each (final score, is natural) of the dealer. A bust scores 0."""
    total = _score_hand(hard, ace)
    if total >= 17:
        return {(total if total <= 21 else 0, total == 21 and cards == 2): 1.0}
    distribution: dict[tuple[int, bool], float] = defaultdict(float)
    for card, weight in _CARDS.items():
        for outcome, conditional in _play_dealer(hard + card, ace or card == 1, cards + 1).items():
            distribution[outcome] += weight * conditional
    return distribution


def generate_maze(rooms: int, seed: int) -> tuple[list[str], int]:
    """A Gridworld map of a spanning-tree maze, and the path length from S to G, the farthest room."""
    rng, size = random.Random(seed), 2 * rooms - 1
    cells = [["#"] * size for _ in range(size)]
    cells[0][0] = "S"
    stack, length, goal = [(0, 0)], 0, (0, 0)
    while stack:
        row, column = stack[-1]
        neighbours = [(row - 2, column), (row + 2, column), (row, column - 2), (row, column + 2)]
        unvisited = [(r, c) for r, c in neighbours if 0 <= r < size and 0 <= c < size and cells[r][c] == "#"]
        if not unvisited:
            stack.pop()
            continue
        r, c = rng.choice(unvisited)
        cells[r][c] = cells[(row + r) // 2][(column + c) // 2] = "."
        length, goal = max((length, goal), (2 * len(stack), (r, c)))
        stack.append((r, c))
    cells[goal[0]][goal[1]] = "G"
    return ["".join(row) for row in cells], length
