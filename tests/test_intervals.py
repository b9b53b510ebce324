"""95% intervals hold the truth 95% of the time. `benchmarks/intervals.py` has every model."""

import pytest
from intervals import coverage


@pytest.mark.parametrize(("name", "options"), [("line", {}), ("faint kink", {})], ids=str)
def test_coverage(name, options):
    for shares in coverage(name, options, 10_000).values():
        assert shares.min() >= 94
        assert shares.max() <= 96
