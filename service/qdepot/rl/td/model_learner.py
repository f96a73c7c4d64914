"""TD learning on episodes sampled from a known model, in one compiled loop over parallel environments."""

import numpy as np

from qdepot.rl.mdp.model import Mdp
from qdepot.rl.mdp.reachability import BackwardReachability
from qdepot.rl.mdp.sampling import build_alias_table
from qdepot.rl.monitor import Checkpoint
from qdepot.rl.td import update_rules as rules
from qdepot.rl.td.config import EpisodeConfig, TdConfig, seed_rng
from qdepot.rl.td.env_batch import ENV_BATCH, SamplingModel
from qdepot.rl.td.packed_table import PackedQTable
from qdepot.rl.td.td_loop import COUNTERS, run_td_loop

# A checkpoint has 8 integers for each environment. These are the columns of the fields that outlive a step.
_CHECKPOINT_WIDTH = 8
_CHECKPOINT_COLUMNS = {"state": 0, "action": 1, "steps_left": 5}
_MAX_EPISODE_STEPS = 2**32 - 1


class ModelLearner:
    """The same `run_steps` calls give the same table, with or without a restored checkpoint between them."""

    def __init__(self, mdp: Mdp, config: TdConfig, episodes: EpisodeConfig, seed: int) -> None:
        self.table = PackedQTable(mdp.action_mask, config.rule == rules.DOUBLE_Q)
        self._config = config
        self._episodes = episodes._replace(max_steps=min(episodes.max_steps, _MAX_EPISODE_STEPS))
        self._envs, self._counters = np.zeros(1, ENV_BATCH), np.zeros(1, COUNTERS)

        self._counters["rng"] = rng = int(seed_rng(seed)) >> 1
        if episodes.exploring_starts:
            # Nearest to termination first, so that each update bootstraps from values already updated.
            order = BackwardReachability(mdp).expand_over(mdp.action_mask).order
            indices, actions = np.nonzero(mdp.action_mask[order])
            starts, cdf = np.column_stack([order[indices], actions.astype(np.uint32)]).ravel(), np.empty(0)
        else:
            starts = np.flatnonzero((mdp.start_distribution > 0) & ~mdp.terminal).astype(np.uint32)
            cdf = mdp.start_distribution[starts].cumsum()
        arrays = (mdp.offsets, build_alias_table(mdp), mdp.next_state, mdp.reward, starts, cdf)
        self._model = SamplingModel(int(mdp.n_states), int(mdp.n_actions), *arrays, rng | 1)

    @property
    def steps(self) -> int:
        return int(self._counters["steps"][0])

    @property
    def episodes(self) -> int:
        """An episode that has started in an idle environment has taken no step yet."""
        return min(int(self._counters["started"][0]), self.steps)

    @property
    def finished(self) -> bool:
        """Whether `max_episodes` have ended, or the model has no non-terminal start state."""
        return not len(self._model.starts) or int(self._counters["ended"][0]) >= self._episodes.max_episodes

    def run_steps(self, steps: int) -> None:
        """Take `steps` steps, or fewer if the episode budget is exhausted."""
        if not self.finished:
            table = (self.table.buffer, self.table.width, self.table.stride)
            run_td_loop(self._model, self._config, self._episodes, *table, self._envs, self._counters, steps)

    def create_checkpoint(self) -> Checkpoint:
        """The keys are part of the stored checkpoint format."""
        envs = np.zeros((self._episodes.n_envs, _CHECKPOINT_WIDTH), np.int64)
        for name, column in _CHECKPOINT_COLUMNS.items():
            envs[:, column] = self._envs[name][0, : len(envs)]
        counters = self._counters.view(np.int64)
        return {"cells": self.table.buffer.copy(), "lanes": envs.ravel(), "tally": counters.copy()}

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.table.buffer[:], self._counters.view(np.int64)[:] = checkpoint["cells"], checkpoint["tally"]
        envs = checkpoint["lanes"].reshape(self._episodes.n_envs, _CHECKPOINT_WIDTH)
        for name, column in _CHECKPOINT_COLUMNS.items():
            self._envs[name][0, : len(envs)] = envs[:, column].clip(0, _MAX_EPISODE_STEPS)
