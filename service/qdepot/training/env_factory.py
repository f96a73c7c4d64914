"""Creates the Gymnasium environments of a request, and the simulators that adapt them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache

import gymnasium

from qdepot.catalogue.definition import Env, EnvDefinition
from qdepot.policy.qtable import QTable
from qdepot.rl.simulator.vector_rollouts import MIN_ENVS
from qdepot.schemas.training import TrainRequest
from qdepot.training.gym_simulator import GymSimulator, find_mask_getter
from qdepot.training.gym_values import seed_global_rngs
from qdepot.training.gym_vector_simulator import AnyVectorEnv, GymVectorSimulator


@dataclass(frozen=True)
class EnvFactory:
    definition: EnvDefinition
    request: TrainRequest
    seed: int

    def make_env(self) -> Env:
        seed_global_rngs(self.seed)
        return self.definition.make_env(self.request.env_args, self.request.max_episode_steps)

    @contextmanager
    def open_simulator(self, env: Env, table: QTable) -> Iterator[GymSimulator]:
        """Adapt `env`, with its vector entry point if it has one. The caller closes `env`."""
        simulator = GymSimulator(env, table)
        with ExitStack() as stack:

            @cache
            def make_vector_env(n_envs: int) -> AnyVectorEnv:
                seed_global_rngs(self.seed)
                arguments = self.request.env_args, self.request.max_episode_steps
                return stack.enter_context(closing(self.definition.make_vector_env(n_envs, *arguments)))

            if gymnasium.spec(self.definition.id).vector_entry_point:
                if reason := self._find_vector_incompatibility(env, make_vector_env):
                    simulator.notes.append(f"The vector entry point was not used, since {reason}.")
                else:
                    simulator.vector = GymVectorSimulator(make_vector_env, table, simulator.observed_mask)
            yield simulator

    def _find_vector_incompatibility(
        self, env: Env, make_vector_env: Callable[[int], AnyVectorEnv]
    ) -> str | None:
        try:
            vector_env = make_vector_env(MIN_ENVS)
        except (TypeError, gymnasium.error.Error) as error:  # It lacks an argument, or the spec has wrappers.
            return f"gymnasium.make_vec raised {type(error).__name__}: {str(error)[:200].rstrip('.')}"
        spaces = vector_env.single_observation_space, vector_env.single_action_space
        if spaces != (env.observation_space, env.action_space):
            return "its spaces differ from those of the entry point"
        infos = env.reset(seed=self.seed)[-1], vector_env.reset(seed=self.seed)[-1]
        if find_mask_getter(env) or any("action_mask" in info for info in infos):
            return "the environment has action masks"
        return None
