"""A callback is one class."""

import pytest

import runner
from runner.execute import fit
from runner.experiment.start import resume
from runner.training.callback import Callback
from support import request

SHORT = ["tracking=none", "model.hidden=[6]", "compile=graph", "checkpoint.every=10"]


class LargestNorm(Callback):
    """Logs the largest gradient norm so far."""

    def __init__(self, every):
        self.every, self.state = every, {"largest": 0.0, "fired": []}

    def on_due(self, trainer):
        self.state["fired"].append(trainer.step)

    def on_chunk(self, trainer, rows):
        self.state["largest"] = max(self.state["largest"], float(rows["grad/norm"].max()))
        trainer.log({"largest_norm": self.state["largest"]})


class Crash(Callback):
    every = 23

    def on_due(self, trainer):
        raise ZeroDivisionError


def test_callbacks_fire_at_absolute_steps_and_keep_their_state_through_a_crash(launcher):
    with pytest.raises(ZeroDivisionError):
        callbacks = [LargestNorm(7), LargestNorm(20), Crash()]
        launcher.train(request(*SHORT, "train.steps=40", "name=job"), callbacks=callbacks)

    often, rare = LargestNorm(7), LargestNorm(20)
    with resume(runner.Run("outputs/job"), launcher.cache) as ready:
        assert ready.trainer.step == 20
        run = fit(ready, [often, rare])
    assert (often.state["fired"], rare.state["fired"]) == ([7, 14, 21, 28, 35, 40], [20, 40])
    assert run.summary["metrics"]["largest_norm"] == run.trace()["grad/norm"].max()
