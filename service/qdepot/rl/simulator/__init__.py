"""Learning from a simulator, whose transition model is unknown."""
