"""Moves a test's repeats to `make test-slow`. Each kind of test keeps a case in `make test`."""

import pytest


def slow(*values, id=None):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


def quick_only(quick, values):
    """Returns the values as one parameter's cases, of which all but those in `quick` are slow."""
    assert set(quick) <= set(values)
    return [value if value in quick else slow(value) for value in values]
