"""The fixed question templates."""

TEMPLATES = {"direct": "What is my {attribute}?"}
