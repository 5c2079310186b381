"""Real memories: the bundled frameworks, a user's own, and the search for what they leave."""
