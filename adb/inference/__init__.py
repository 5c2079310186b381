"""Talking to a model's server, and starting one."""
