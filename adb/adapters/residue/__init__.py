"""The search for what a deletion left: in context, api, prompts and disk."""
