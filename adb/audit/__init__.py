"""Running an audit: worlds, prompts, policies and the runner."""
