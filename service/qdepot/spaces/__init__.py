"""Features, discretizers and the encoders between states or actions and table indices."""
