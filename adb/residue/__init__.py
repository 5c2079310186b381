"""The search for what a deletion left, in any encoding."""
