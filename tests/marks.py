"""Splitting a wide table of cases between the quick tests and the slow ones."""

import pytest


def slow_but_first(cases, quick=1):
    """The cases for `parametrize` or a fixture's `params`. One with several values is a tuple."""
    rows = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [
        pytest.param(*row, marks=() if number < quick else pytest.mark.slow)
        for number, row in enumerate(rows)
    ]
