"""Model-free TD control on a simulator: one update per step, with no experience replay and no planning."""

from functools import lru_cache, partial

import numpy as np

from qdepot.rl.arrays import TERMINAL, FloatArray
from qdepot.rl.monitor import Checkpoint
from qdepot.rl.simulator.protocol import LegalActions, complete_action_mask, draw_seed
from qdepot.rl.simulator.rollouts import PROGRESS_INTERVAL, SparseQPolicy
from qdepot.rl.simulator.run import LearnerResult, RngStream, SimulatorRun
from qdepot.rl.td.agent import ActionMask, TdAgent
from qdepot.rl.td.config import TdConfig, WarmStart
from qdepot.rl.td.update_rules import RULES

_MAX_CACHED_MASKS = 4096
_EVALUATION_FRACTION = 0.01
"""The evaluation steps for the learning curve, as a fraction of the training steps."""


class ModelFreeLearner:
    def __init__(self, run: SimulatorRun, config: TdConfig, initial: WarmStart | FloatArray | float) -> None:
        """`run` must have a budget. `initial` is a warm start or the initial Q-values."""
        self._run, self._algorithm = run, next(name for name, rule in RULES.items() if rule == config.rule)
        self._agent = TdAgent(run.simulator.n_states, run.simulator.n_actions, config, run.seed)
        self._inherited = ~np.isnan(initial.q) if isinstance(initial, WarmStart) else np.False_
        self._get_mask = lru_cache(_MAX_CACHED_MASKS)(partial(_make_mask, run.simulator.n_actions))
        self._evaluation_steps = 0
        if checkpoint := run.monitor.initial_checkpoint:
            self._agent.restore_checkpoint(checkpoint)
            self._evaluation_steps = int(checkpoint["trial_steps"][0])
        elif isinstance(initial, WarmStart):
            self._agent.table.load_values(np.nan_to_num(initial.q), initial.visits)
        else:
            self._agent.table.load_values(initial)

    def learn_policy(self) -> LearnerResult:
        run = self._run
        while True:
            self._run_stage()
            if run.budget_fraction >= 1:
                run.add_curve_point(None)
                visits = self._agent.table.visits.astype(np.int64)
                return LearnerResult(self._algorithm, self._get_greedy_policy(), visits, [])
            if run.is_evaluation_due and self._evaluation_steps <= _EVALUATION_FRACTION * run.steps:
                self._evaluate_policy()
            run.end_stage(self._create_checkpoint)

    def _run_stage(self) -> None:
        run = self._run
        seed: int | None = draw_seed(run.make_rng(RngStream.TRAINING, run.stage))
        reset, step = run.simulator.reset, run.simulator.step
        start_episode, agent_step, get_mask = self._agent.start_episode, self._agent.step, self._get_mask
        max_length = run.get_max_episode_length(run.simulator.n_states)
        steps, episodes, stage_end = run.steps, run.episodes, run.steps + run.get_stage_steps()
        while steps < stage_end and steps != run.step_budget and episodes != run.episode_budget:
            state, legal = reset(seed)
            action = start_episode(state) if type(legal) is range else start_episode(state, get_mask(legal))
            seed, episode_end = None, steps + max_length
            for steps in range(steps + 1, min(episode_end, run.step_budget or episode_end) + 1):  # noqa: B020
                state, reward, truncated, legal = step(action)
                if (terminated := state == TERMINAL) or type(legal) is range:
                    action = agent_step(state, reward, terminated)
                else:
                    action = agent_step(state, reward, False, get_mask(legal))
                if not steps % PROGRESS_INTERVAL:
                    run.steps, run.episodes = steps, episodes
                    run.report_progress()
                if truncated or terminated:
                    episode_end = steps
                    break
            episodes += steps == episode_end
        run.steps, run.episodes = steps, episodes

    def _evaluate_policy(self) -> None:
        run, rng = self._run, self._run.make_rng(RngStream.CURVE)
        budget = min(int(_EVALUATION_FRACTION * run.steps) - self._evaluation_steps, 30_000)
        rollouts = run.evaluator.evaluate_policy(self._get_greedy_policy(), rng, budget, 1, truncate=True)
        self._evaluation_steps += len(rollouts.steps)
        run.add_curve_point(rollouts.value)

    def _get_greedy_policy(self) -> SparseQPolicy:
        table, action_mask = self._agent.table, complete_action_mask(self._run.simulator.observed_mask)
        has_value = ((table.visits > 0) | self._inherited) & action_mask
        return SparseQPolicy.from_q(np.where(has_value, table.q, np.nan))

    def _create_checkpoint(self) -> Checkpoint:
        return self._agent.create_checkpoint() | {"trial_steps": np.array([self._evaluation_steps])}


def _make_mask(n_actions: int, legal: LegalActions) -> ActionMask:
    return np.bincount(legal, minlength=n_actions).astype(np.int8)
