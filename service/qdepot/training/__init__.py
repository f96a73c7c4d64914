"""Training: from a request to a config, a Q-table and a report; and the promotion gate."""
