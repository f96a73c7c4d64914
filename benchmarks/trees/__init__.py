"""Learned states: regret beside the peers, the coverage of intervals, and speed."""
