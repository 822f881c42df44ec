"""How many cases a part of the campaign has, and how they ended."""

import contextlib
import math
import os
import traceback
from collections import Counter

import pytest

# CAMPAIGN is `full`, or a share of that such as 0.1. Without it, each part has its short form.
SHARE = float(os.environ.get("CAMPAIGN", "0").replace("full", "1"))


def size(short, full):
    """Picks between a number of the short form and that of the full one."""
    return math.ceil(SHARE * full) or short


def portions(short, full, each):
    """A test's parameters: its cases in lots of at most `each`, which workers can share out."""
    total = size(short, full)
    return [pytest.param(min(each, total - at), id=str(at // each)) for at in range(0, total, each)]


class Tally:
    """Counts outcomes, and goes on past a case that fails, so that one run shows every failure."""

    def __init__(self, record):
        self._record, self.counts, self._faults = record, Counter(), []

    @contextlib.contextmanager
    def case(self, label):
        try:
            yield
        except (Exception, pytest.fail.Exception) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [f"{at.name}:{at.lineno}" for at in frames if "site-packages" not in at.filename]
            said = f"{type(error).__name__}: {error}"
            said = said if len(said) < 900 else f"{said[:300]} … {said[-600:]}"
            self._faults.append(f"{label}\n  at {' < '.join(ours[:0:-1][:4])}\n  {said}")
            self.count("FAILED")

    def count(self, outcome):
        self.counts[outcome] += 1

    def close(self, part):
        """Have the counts printed, and fail if any case did."""
        self._record(part, dict(self.counts))
        if self._faults:
            pytest.fail("\n\n".join(self._faults), pytrace=False)
