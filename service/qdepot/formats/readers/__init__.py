"""Streaming readers of text, JSON, Parquet and Arrow, which yield batches of unparsed cells."""
