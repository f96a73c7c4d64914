"""Dynamic programming: value iteration and the Bellman sweeps that it is built from."""
