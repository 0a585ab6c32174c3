"""xqajit beside its peers on a GPU, and what can be counted without one. docs/benchmarks.md has the method."""
