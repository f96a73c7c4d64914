"""Import and export of Q-table files."""
