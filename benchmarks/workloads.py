"""The benchmark workloads. All use Adam and global-norm clipping."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

RUNNER = [sys.executable, "-P", "-m", "runner"]


@dataclass(frozen=True)
class Workload:
    """With `examples`, it has only so many of the source's first, validation included."""

    data: str
    model: str
    hidden: list[int]
    batch_size: int
    epochs: int
    examples: int | None = None

    def overrides(self, folder: str | Path) -> list[str]:
        """For `runner train`. A part of a source is saved in `folder`."""
        data = [f"data={self.data}"]
        if self.examples:
            train = importlib.import_module(f"runner.data.{self.data}").read().train
            file = Path(folder, "part.npz")
            np.savez(file, x_train=train.x[: self.examples], y_train=train.y[: self.examples])
            data = ["data=npz", f"data.path={file}"]
        return [
            *data,
            f"model={self.model}",
            *(f"model.{name}={value}" for name, value in self._options.items()),
            f"train.batch_size={self.batch_size}",
            "optimizer=adam",
            "clip=global_norm",
        ]

    def build(self, input_shape: tuple[int, ...], outputs: int = 10) -> Any:
        """The runner's own Keras model."""
        module = importlib.import_module(f"runner.models.{self.model}")
        return module.build(tuple(input_shape), outputs, **self._options)

    @property
    def _options(self) -> dict[str, Any]:
        return {"hidden": self.hidden} if self.hidden else {}


WORKLOADS = {
    "tiny": Workload("digits", "mlp", [64, 64], 32, epochs=100),
    "mlp": Workload("fashion_mnist", "mlp", [256, 128, 100], 128, epochs=5),
    "cnn": Workload("fashion_mnist", "cnn", [], 128, epochs=2),
    "resnet": Workload("fashion_mnist", "resnet", [], 64, epochs=3, examples=8_000),
    "transformer": Workload("fashion_mnist", "transformer", [], 64, epochs=4, examples=8_000),
}
