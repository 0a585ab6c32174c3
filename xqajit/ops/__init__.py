"""The ops, a folder each: spec, plan, call, float64 reference and edge cases."""
