"""What answers at `context.llm_url`, and keeps a note of all that it is sent."""
