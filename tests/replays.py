"""Fixtures for tests that go back to a step of a run."""

import hashlib
from pathlib import Path

import pytest

from runner.analysis.step.analyse import analyse_step
from runner.config.overrides import parse
from runner.experiment.fork.config import ForkComposer, base_config


@pytest.fixture
def fork(launcher):
    """As the command does, but with the compiled programs that tests share."""

    def make(run, step, *overrides):
        composer = ForkComposer(base_config(run, step, run.output_dir))
        return launcher.train(composer.request(parse(overrides)))

    return make


@pytest.fixture
def analyse(launcher, monkeypatch):
    """With few batches for the noise scale, whose value these tests don't look at."""
    monkeypatch.setattr("runner.analysis.step.noise.BATCHES", 10)
    return lambda run, step: analyse_step(run, step, cache=launcher.cache)


@pytest.fixture
def contents():
    def digests(run):
        files = (file for file in Path(run.dir).rglob("[!.]*") if file.is_file())
        return {file: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}

    return digests
