"""SQL for jobs, policies, datasets and decisions, on SQLite or PostgreSQL. `registry` holds the rules."""
