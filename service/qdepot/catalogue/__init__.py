"""The available environments and their typed arguments. The import registers ThreeStates and Gridworld."""

import gymnasium

gymnasium.register("ThreeStates-v0", "qdepot.catalogue.three_states:ThreeStates", max_episode_steps=100)
gymnasium.register("Gridworld-v0", "qdepot.catalogue.gridworld:Gridworld")
