"""Simulators with 5 to 30 columns of mixed types, and peer learners. Only `logs` imports qdepot."""
