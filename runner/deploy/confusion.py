"""A classifier's confusion matrix, and each class's scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.data.dataset import Spec


@dataclass(frozen=True)
class Confusion:
    """`counts[true, predicted]` sums example weights. `name` starts its metrics' names."""

    name: str
    classes: list[str]
    counts: np.ndarray

    def scores(self) -> dict[str, np.ndarray]:
        """NaN where a score has nothing to go on, such as the precision of a class never chosen."""
        right, true, chosen = self.counts.diagonal(), self.counts.sum(1), self.counts.sum(0)
        with np.errstate(invalid="ignore"):
            return {
                "precision": right / chosen,
                "recall": right / true,
                "f1": 2 * right / (true + chosen),
                "support": true,
            }

    def metrics(self) -> dict[str, float]:
        flat = {
            f"{self.name}/{score}/{label}": value
            for score, values in self.scores().items()
            for label, value in zip(self.classes, values.tolist(), strict=True)
        }
        return flat | {
            f"{self.name}/confusion/{self.classes[i]}/{self.classes[j]}": self.counts[i, j].item()
            for i, j in zip(*self.counts.nonzero(), strict=True)
        }


def confusions(task: Any, spec: Spec) -> Iterator[Confusion]:
    """One for each held-out split and each output that has classes."""
    heads: dict[Any, Spec] = spec.heads or {None: spec}
    if not hasattr(task, "predictions") or not any(head.classes for head in heads.values()):
        return
    for split in ("val", "test"):
        if (found := task.predictions(split)) is None:
            continue
        y, output, weight = found
        for name, head in heads.items():
            if head.classes:
                true, logits = (y, output) if name is None else (y[name], output[name])
                counts = _count(true, np.asarray(logits), weight, len(head.classes))
                label = split if name is None else f"{split}/{name}"
                yield Confusion(label, list(map(str, head.classes)), counts)


def _count(true: np.ndarray, logits: np.ndarray, weight: np.ndarray, classes: int) -> np.ndarray:
    chosen = logits.argmax(axis=1) if logits.shape[1] > 1 else logits[:, 0] > 0
    counts = np.bincount(true * classes + chosen, weight, classes**2).reshape(classes, classes)
    return counts.astype(np.int64) if (counts == np.round(counts)).all() else counts
