"""A kernel factory for LLM inference."""
