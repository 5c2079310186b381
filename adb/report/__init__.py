"""Showing results. Replies, memory and names are untrusted, and stay text in every format."""
