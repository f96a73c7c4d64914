"""The Q-table, action selection, constraints, readable rules and serialization."""
