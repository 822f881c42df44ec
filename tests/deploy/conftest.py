import contextlib

import pytest
from table_samples import as_csv, houses, keys, save

from support import cli

QUICK = ("tracking=none", "compile=graph", "train.steps=60", "name=a")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Trains each config once, in a folder that outlives the test, and returns the run's folder."""
    runs = {}

    def run(*overrides):
        if overrides not in runs:
            with contextlib.chdir(folder := tmp_path_factory.mktemp("trained")):
                save(as_csv(houses()))
                result = cli("train", *QUICK, *overrides)
            assert result.code == 0, result.err
            runs[overrides] = folder / "outputs" / "a"
        return runs[overrides]

    return run


@pytest.fixture
def classifier(trained):
    return trained(*keys(), "optimizer.learning_rate=0.01")


@pytest.fixture
def regressor(trained):
    return trained(*keys(target="price"), "optimizer.learning_rate=0.01", "average.decay=0.8")


@pytest.fixture
def train(train):
    return lambda *overrides: train("compile=graph", *overrides)
