"""Transitions in memory, their storage codec and their validation."""
