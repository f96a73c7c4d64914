"""Resolves aliases, caches tables in memory and serves action queries from them."""
