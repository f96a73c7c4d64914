"""Builds a TD learner's config from a request. Defaults depend on the model's size, noise and horizon."""

import numpy as np

from qdepot.rl.arrays import FloatArray
from qdepot.rl.dp.value_iteration import Solution, compute_value_lower_bound
from qdepot.rl.evaluation.exact import compute_mean_lengths, induce_mrp
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.mdp.reachability import find_closed_set, find_zero_reward_pairs
from qdepot.rl.td.config import UNLIMITED, EpisodeConfig, ModelTrainingConfig, TdConfig, make_initial_q
from qdepot.rl.td.env_batch import MAX_ENVS
from qdepot.rl.td.schedules import CONSTANT, EXPONENTIAL, LINEAR, VISITS, ScheduleConfig
from qdepot.rl.td.update_rules import DOUBLE_Q, ON_POLICY, RULES, SARSA
from qdepot.schemas.schedules import Schedule, TimedSchedule, VisitSchedule
from qdepot.schemas.training import TrainRequest

_MIN_EPISODES_PER_ENV = 5000
_EXPLORING_EPISODE_STEPS = 8
_LARGE_TABLE_PAIRS = 200_000
_STEPS_PER_PAIR, _MIN_STEP_CAP, _MAX_STEP_CAP = 500_000, 2 * 10**8, 10**9
_DEFAULT_STEP_LIMIT = 100_000
_STEPS_PER_REPORT = 2**21


def build_schedule_config(schedule: Schedule, default_span: int) -> ScheduleConfig:
    """`default_span` is the duration of a time schedule that has no `over`."""
    if not isinstance(schedule, TimedSchedule | VisitSchedule):
        return ScheduleConfig(CONSTANT, float(schedule), float(schedule))
    start, end = float(schedule.start), float(schedule.end)
    if isinstance(schedule, VisitSchedule):
        return ScheduleConfig(VISITS, start, end, float(schedule.scale), float(schedule.power))
    kind = LINEAR if schedule.schedule == "linear" else EXPONENTIAL
    return ScheduleConfig(kind, start, end, float(schedule.over or default_span))


def build_td_config(
    request: TrainRequest, rule: int, alpha: Schedule, epsilon: Schedule, span: int
) -> TdConfig:
    """`alpha` and `epsilon` are defaults, and `span` is the default duration of a time schedule."""
    return TdConfig(
        rule,
        float(request.gamma),
        build_schedule_config(alpha if request.alpha is None else request.alpha, span),
        build_schedule_config(epsilon if request.epsilon is None else request.epsilon, span),
        by_episodes=bool(request.episodes),
    )


def build_model_training_config(
    mdp: Mdp, request: TrainRequest, algorithm: str, solution: Solution, seed: int
) -> ModelTrainingConfig:
    rule, n_pairs = RULES[algorithm], max(int(np.count_nonzero(mdp.action_mask)), 1)
    episodes = _build_episode_config(mdp, request, n_pairs)
    steps_per_pass = n_pairs * min(episodes.max_steps, _EXPLORING_EPISODE_STEPS)
    # The effective horizon: the greatest discounted episode length under the optimal policy.
    lengths = compute_mean_lengths(induce_mrp(mdp, solution.policy), request.gamma)
    horizon = float(np.nanmax(lengths, initial=1))
    epsilon = _choose_epsilon(request, rule, steps_per_pass)
    alpha = _choose_alpha(mdp, request, rule, n_pairs, horizon) if request.alpha is None else request.alpha
    budget = request.episodes or request.steps
    td = build_td_config(request, rule, alpha, epsilon, budget or 500 * steps_per_pass)
    if request.initial_q is not None or request.episodes:
        initial_q = make_initial_q(request.initial_q or 0, (mdp.n_states, mdp.n_actions), seed)
    else:
        initial_q = _compute_pessimistic_q(mdp, request.gamma, horizon)
    step_cost = 1 + mdp.n_actions // 32  # Relative to a step with few actions.
    step_cap = min(max(n_pairs * _STEPS_PER_PAIR, _MIN_STEP_CAP), _MAX_STEP_CAP) // step_cost
    max_steps = UNLIMITED if request.episodes else request.steps or max(step_cap, 2 * steps_per_pass)
    return ModelTrainingConfig(
        td, episodes, initial_q, max_steps, not budget, steps_per_pass, _STEPS_PER_REPORT // step_cost
    )


def _build_episode_config(mdp: Mdp, request: TrainRequest, n_pairs: int) -> EpisodeConfig:
    quasi_monte_carlo = request.alpha is None
    if request.episodes:
        n_envs = min(max(request.episodes // _MIN_EPISODES_PER_ENV, 1), MAX_ENVS)
        length = mdp.step_limit or max(_DEFAULT_STEP_LIMIT, 100 * mdp.n_states)
        return EpisodeConfig(n_envs, int(length), request.episodes, False, quasi_monte_carlo)
    length = _EXPLORING_EPISODE_STEPS if n_pairs < _LARGE_TABLE_PAIRS else 2
    if request.steps:  # A small budget must still cover every pair.
        length = min(length, max(request.steps // (4 * n_pairs), 1))
    length = min(length, mdp.step_limit or length)
    return EpisodeConfig(MAX_ENVS, int(length), UNLIMITED, True, quasi_monte_carlo)


def _choose_epsilon(request: TrainRequest, rule: int, steps_per_pass: int) -> Schedule:
    """An on-policy rule evaluates its behaviour policy, so it reaches the optimum only as epsilon nears 0."""
    if request.episodes:
        duration = max(request.episodes * 4 // 5, 1)
        return TimedSchedule(schedule="linear", start=1, end=0 if rule in ON_POLICY else 0.1, over=duration)
    duration = min(steps_per_pass, request.steps or steps_per_pass)
    return TimedSchedule(schedule="linear", start=0.1, end=0, over=duration) if rule in ON_POLICY else 0.1


def _choose_alpha(mdp: Mdp, request: TrainRequest, rule: int, n_pairs: int, horizon: float) -> Schedule:
    has_noisy_target = (rule == SARSA and request.epsilon) or (request.episodes and rule in (SARSA, DOUBLE_Q))
    if mdp.deterministic and not has_noisy_target:
        return 1.0
    # With alpha = scale / (scale + visits), the initial error decays as visits ** -(scale / horizon).
    scale = 3 * horizon
    if step_budget := request.steps or (request.episodes or 0) * horizon:
        scale = min(scale, max(step_budget / n_pairs / 30, 10))
    if request.gamma == 1 and _has_zero_reward_cycle(mdp):
        start = 0.002  # Such a cycle retains the maximum of the noise in its targets.
    else:
        # In double Q, one low target can devalue a path that on-policy episodes then never revisit.
        start = 0.1 if rule == DOUBLE_Q and request.episodes else 1
    return VisitSchedule(schedule="visits", start=start, power=1, scale=min(scale / start, 1e12))


def _has_zero_reward_cycle(mdp: Mdp) -> bool:
    non_terminating = mdp.compute_expectation(np.zeros(mdp.n_states), terminal_value=1) == 0
    return bool(find_closed_set(mdp, find_zero_reward_pairs(mdp) & non_terminating).any())


def _compute_pessimistic_q(mdp: Mdp, gamma: float, horizon: float) -> FloatArray | float:
    """From below, a value propagates one state per update. From above, every overestimate must decay."""
    if gamma < 1:
        return compute_value_lower_bound(mdp, gamma)
    return np.where(find_zero_reward_pairs(mdp), 0, horizon * mdp.expected_reward.min(initial=0))
