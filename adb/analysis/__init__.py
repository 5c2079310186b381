"""Scores and statistics, from stored replies alone."""
