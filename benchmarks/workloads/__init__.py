"""Kinds of work to time. Each has its inputs, a float64 check, and a way for each contender to run it."""
