"""Reinforcement learning algorithms: arrays and configs in, arrays out. No HTTP, SQL or user labels."""
