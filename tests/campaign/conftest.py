"""The reliability campaign. docs/reference/reliability.md says how to run all of it."""

import os
import random

import pytest


@pytest.fixture
def size():
    """Picks between a test's short form and its full one."""
    return lambda short, full: full if os.environ.get("CAMPAIGN") == "full" else short


@pytest.fixture
def chance(request):
    return random.Random(f"{os.environ.get('CAMPAIGN_SEED', 0)} {request.node.name}")


@pytest.fixture
def count(record_property):
    """Has a line printed at the end of the test run."""
    return lambda line: record_property("campaign", line)
