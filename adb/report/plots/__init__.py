"""Figures: which of them the results support, and how each is drawn."""
