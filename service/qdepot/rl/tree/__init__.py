"""Learned states: a small decision tree distilled from a regularised model of the Q-function."""
