"""Offline RL: pessimistic planning on logged transitions, and cross-fitted off-policy evaluation."""
