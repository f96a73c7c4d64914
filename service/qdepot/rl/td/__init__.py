"""Temporal-difference learning: Q-learning, double Q-learning, SARSA and expected SARSA."""
