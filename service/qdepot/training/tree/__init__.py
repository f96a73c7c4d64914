"""Training on a log with learned states: the leaves of a decision tree over the raw features."""
