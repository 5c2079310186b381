"""Whole runs: planning them from names, running and scoring them, and merging their shards."""
