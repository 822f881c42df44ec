from pathlib import Path

import pytest
from small_agents import SMALL

from support import request


@pytest.fixture(scope="session")
def small():
    return lambda task, *more: [f"task={task}", *SMALL[task], "train.steps=8", *more]


@pytest.fixture(scope="session")
def envs():
    """The start of a reference to a function in envs.py."""
    return f"{Path(__file__).with_name('envs.py')}:"


@pytest.fixture
def build(launcher, small):
    """A task's program, not yet compiled."""
    return lambda *words: launcher.cache.assemble(request(*small(*words)).config).loop
