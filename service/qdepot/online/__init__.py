"""The online loop: recorded decisions, the reward join, and measured results."""
