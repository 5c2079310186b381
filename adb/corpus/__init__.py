"""Dossiers: generating them, the released splits, and reading a user's file."""
