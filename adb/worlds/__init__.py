"""The search of one paired world for its target."""
