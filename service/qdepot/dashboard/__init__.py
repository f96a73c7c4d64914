"""The dashboard: static pages that call the public API, and size-bounded views of a Q-table."""
