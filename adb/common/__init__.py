"""Small helpers that know nothing of memories or audits."""
