"""The benchmark workloads. All use Adam and global-norm clipping."""

import sys
from dataclasses import dataclass

RUNNER = [sys.executable, "-P", "-m", "runner"]


@dataclass(frozen=True)
class Workload:
    data: str
    model: str
    hidden: list[int]
    batch_size: int
    epochs: int

    @property
    def overrides(self) -> list[str]:
        return [
            f"data={self.data}",
            f"model={self.model}",
            f"model.hidden={self.hidden}",
            f"train.batch_size={self.batch_size}",
            "optimizer=adam",
            "clip=global_norm",
        ]


WORKLOADS = {
    "tiny": Workload("digits", "mlp", [64, 64], 32, epochs=100),
    "mlp": Workload("fashion_mnist", "mlp", [256, 128, 100], 128, epochs=5),
    "cnn": Workload("fashion_mnist", "cnn", [], 128, epochs=2),
}
