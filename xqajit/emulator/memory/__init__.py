"""The state spaces. Each loads and stores rows of bytes, one row per thread, and checks every access."""
