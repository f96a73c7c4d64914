"""The online loop through HTTP: regret, verdicts, throughput, and a million decisions."""
