"""Policy evaluation on a known model."""
