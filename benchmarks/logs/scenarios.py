"""Logs with a known truth, including ones with a confounder, drift or an outlier."""

from bisect import bisect
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from benchmarks.logs.reference_mdps import TERMINAL, ReferenceMdp
from qdepot.data.transitions import CategoricalColumn, Transitions, UnmappedColumn
from qdepot.policy.qtable import QTable


class SampledRows(NamedTuple):
    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray
    """TERMINAL where the episode ends."""
    context: np.ndarray
    propensity: np.ndarray


@dataclass(frozen=True, eq=False)
class Scenario:
    """Each row is drawn from one of several MDPs, its context, which share their states and outcomes."""

    contexts: tuple[ReferenceMdp, ...]
    source: Literal["time", "covariate", "propensity", "bin", "unmapped"] = "time"
    """How the log shows the context. With `time` the contexts follow each other; else they are random."""
    outlier: float = 0
    """If not 0, one reward is replaced by this multiple of the rewards' standard deviation."""

    def with_gamma(self, gamma: float) -> "Scenario":
        return replace(self, contexts=tuple(replace(mdp, gamma=gamma) for mdp in self.contexts))

    @cached_property
    def mdp(self) -> ReferenceMdp:
        """The MDP that a served policy faces: the newest context, or the mixture of all."""
        return self.contexts[-1] if self.source == "time" else self._mix_contexts(under_behaviour=False)

    @cached_property
    def behaviour_values(self) -> np.ndarray:
        mdp = self.mdp if self.source == "time" else self._mix_contexts(under_behaviour=True)
        return mdp.compute_values(mdp.behaviour)

    @cached_property
    def optimal_value(self) -> float:
        return self.mdp.compute_mean_value(self.mdp.optimal_policy)

    @property
    def request(self) -> dict[str, object]:
        edges = np.arange(1, self.mdp.shape[0]) * len(self.contexts)
        return {"gamma": float(self.mdp.gamma), "bins": [edges.tolist()] if self.source == "bin" else None}

    def compute_gap_closed(self, policy: np.ndarray) -> float:
        """Return the fraction of the gap from the behaviour policy to the optimum that `policy` closes."""
        start = self.mdp.start_state
        logged = self.behaviour_values.mean() if start is None else self.behaviour_values[start]
        return (self.mdp.compute_mean_value(policy) - logged) / (self.optimal_value - logged)

    def get_served_policy(self, table: QTable) -> np.ndarray:
        """Return the table's actions, and the baseline action where it has none."""
        policy, states = self.mdp.baseline_policy.copy(), np.array(table.states.decode())
        if self.source == "bin":
            states = np.arange(len(states))
        elif self.mdp.state_shape:
            states = np.ravel_multi_index(states.T, self.mdp.state_shape)
        policy[states[table.policy >= 0]] = np.array(table.action_labels)[table.policy[table.policy >= 0]]
        return policy

    def sample_rows(self, row_count: int, seed: list[int]) -> SampledRows:
        rng, mdp, count = np.random.default_rng(seed), self.mdp, len(self.contexts)
        context = (
            np.arange(row_count) * count // row_count
            if self.source == "time"
            else rng.integers(count, size=row_count)
        )
        behaviour = np.array([c.behaviour for c in self.contexts])
        by_action = behaviour.cumsum(2)[..., :-1].tolist()
        by_outcome = np.array([c.probability for c in self.contexts]).cumsum(3)
        next_states, taken, state = self.contexts[0].next_state.tolist(), [], TERMINAL
        for index, (first, second, third) in zip(
            context.tolist(), rng.random((row_count, 3)).tolist(), strict=True
        ):
            if state == TERMINAL:
                state = int(first * mdp.shape[0]) if mdp.start_state is None else mdp.start_state
            action = bisect(by_action[index][state], second)
            outcome = bisect(by_outcome[index, state, action], third * (1 - 1e-12))
            taken.append((state, action, outcome))
            state = next_states[state][action][outcome]
        cells = tuple(np.array(taken).T)
        reward = np.array([c.reward for c in self.contexts])[
            context, *cells
        ] + mdp.noise * rng.standard_normal(row_count)
        if self.outlier:
            reward[rng.integers(row_count)] = self.outlier * reward.std()
        propensity = behaviour[context, *cells[:2]]
        return SampledRows(*cells[:2], reward, self.contexts[0].next_state[cells], context, propensity)

    def to_transitions(self, rows: SampledRows) -> Transitions:
        terminated = rows.next_state == TERMINAL
        sides = np.stack([rows.state, np.where(terminated, rows.state, rows.next_state)])
        if self.source == "bin":
            sides = sides * len(self.contexts) + np.stack([rows.context, np.roll(rows.context, -1)])
        features = [
            encode_column(f) for f in np.unravel_index(sides, self.mdp.state_shape or sides.max() + 1)
        ]
        state, next_state = (tuple(replace(f, codes=f.codes[side]) for f in features) for side in (0, 1))
        columns = {
            "covariate": {"covariates": {"context": encode_column(rows.context)}},
            "propensity": {"propensity": rows.propensity},
            "unmapped": {"unmapped": {"context": UnmappedColumn(rows.context.astype(np.uint8) + 1, True)}},
        }.get(self.source, {})
        names = tuple(f"feature{index}" for index in range(len(features)))
        can_terminate = (self.mdp.next_state[self.mdp.probability > 0] == TERMINAL).any()
        action = encode_column(rows.action)
        return Transitions(
            names, state, action, rows.reward, next_state, terminated & can_terminate, **columns
        )

    def _mix_contexts(self, *, under_behaviour: bool) -> ReferenceMdp:
        """Under the behaviour policy, a context is more likely after the actions that it favours."""
        behaviour = np.array([mdp.behaviour for mdp in self.contexts])
        weights = (
            behaviour / behaviour.sum(axis=0) if under_behaviour else np.ones_like(behaviour) / len(behaviour)
        )
        joint = weights[..., None] * np.array([mdp.probability for mdp in self.contexts])
        probability, mean_behaviour = joint.sum(axis=0), behaviour.mean(axis=0)
        reward = (joint * np.array([mdp.reward for mdp in self.contexts])).sum(axis=0) / np.maximum(
            probability, 1e-300
        )
        fields = {"action_probabilities": mean_behaviour, "baseline_policy": mean_behaviour.argmax(axis=1)}
        return replace(self.contexts[0], probability=probability, reward=reward, **fields)


def encode_column(values: np.ndarray) -> CategoricalColumn:
    labels, codes = np.unique(values, return_inverse=True)
    return CategoricalColumn(labels, codes.astype(np.int32))
