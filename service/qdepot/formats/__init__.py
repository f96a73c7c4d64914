"""Parses uploaded files into transitions or Q-tables, and exports both."""
