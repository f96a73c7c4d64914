"""The base class of the plugin environments, and their registration."""

import gymnasium
from gymnasium import spaces


def register_env(limit=None):
    def register_creator(creator):
        gymnasium.register(f"{creator.__name__}-v0", creator, max_episode_steps=limit)
        return creator

    return register_creator


class Simulator(gymnasium.Env):
    """Starts in state 0. `sample_transition` returns (next_state, reward, terminated)."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.sample_initial_state()
        return self.state, self.get_info()

    def step(self, action):
        assert self.action_space.contains(action)
        self.state, reward, terminated = self.sample_transition(self.state, action)
        return self.state, reward, terminated, False, self.get_info()

    def sample_initial_state(self):
        return 0

    def get_info(self):
        return {}
