"""Logs the means of each window of steps, and what its last step did to each layer."""

import math

import numpy as np

from runner.gradients.variables import value_of
from runner.store import HISTOGRAM_EDGES
from runner.training.callback import Callback, Rows
from runner.training.loop import CompiledLoop
from runner.training.trainer import Trainer
from runner.training.window import Window


class Logging(Callback):
    """Logs the trace's means since the last time, and histograms of gradients that are kept."""

    def __init__(self, every: int) -> None:
        self.every = every

    def on_due(self, trainer: Trainer) -> None:
        progress = trainer.progress
        if progress.window.steps:
            with progress.timed("saving"):
                trainer.log(progress.window.means())
                trainer.recorder.histograms(trainer.step, _histograms(trainer.loop))
            progress.window = Window()


class LayerMetrics(Callback):
    """Logs each variable's gradient norm, weight norm and update ratio, for a single step."""

    def __init__(self, every: int) -> None:
        self.every = every
        self._before: dict[tuple[str, str], np.ndarray] = {}
        self._before_step: int | None = None

    def next_stop(self, trainer: Trainer) -> int:
        """The step that is measured runs alone, so that the weights before it can be copied."""
        return max(self._measured(trainer) - 1, trainer.step + 1)

    def on_start(self, trainer: Trainer) -> None:
        if trainer.step + 1 == self._measured(trainer):
            self._before, self._before_step = _weights(trainer.loop), trainer.step

    def on_chunk(self, trainer: Trainer, rows: Rows) -> None:
        self.on_start(trainer)

    def on_due(self, trainer: Trainer) -> None:
        if self._before_step != trainer.step - 1:  # The run ended before the step that was due.
            return
        with trainer.progress.timed("saving"), np.errstate(all="ignore"):
            loop, after, metrics = trainer.loop, _weights(trainer.loop), {}
            for role, updater in loop.updaters.items():
                squared_norms, suffix = value_of(updater.squared_norms), loop.suffix(role)
                for path, squared in zip(updater.params, squared_norms, strict=True):
                    new = after[role, path]  # An eager step may have only just made its role.
                    size, moved = _norm(new), _norm(new - self._before.get((role, path), new))
                    metrics[f"layer/{path}/grad_norm{suffix}"] = math.sqrt(squared)
                    metrics[f"layer/{path}/weight_norm{suffix}"] = size
                    metrics[f"layer/{path}/update_ratio{suffix}"] = moved / size if size else 0.0
            trainer.recorder.metrics(trainer.step, metrics)

    def _measured(self, trainer: Trainer) -> int:
        return min(super().next_stop(trainer), trainer.steps)


def _weights(loop: CompiledLoop) -> dict[tuple[str, str], np.ndarray]:
    return {
        (role, path): value_of(param.value)
        for role, updater in loop.updaters.items()
        for path, param in updater.params.items()
    }


def _histograms(loop: CompiledLoop) -> dict[str, list[int]]:
    return {
        path + loop.suffix(role): np.bincount(
            np.searchsorted(HISTOGRAM_EDGES[1:-1], np.abs(grad.numpy()).ravel(), side="right"),
            minlength=len(HISTOGRAM_EDGES) - 1,
        ).tolist()
        for role, updater in loop.updaters.items()
        for path, grad in updater.last_grads.items()
    }


def _norm(array: np.ndarray) -> float:
    flat = np.ravel(array)
    return math.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64))
