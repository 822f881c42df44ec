"""A classifier's confusion matrix, and each class's scores."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.data.dataset import Spec


@dataclass(frozen=True)
class ClassReport:
    """Scores by class for one split and output. `name` starts the names of its metrics.

    `matrix[true, predicted]` sums example weights. A score that is undefined, such as the precision
    of a class that is never predicted, is NaN.
    """

    name: str
    classes: list[str]
    matrix: np.ndarray
    scores: dict[str, np.ndarray]

    def metrics(self) -> dict[str, float]:
        """Return each score, and each count above 0, under a metric's name."""
        scores = {
            f"{self.name}/{score}/{label}": value
            for score, values in self.scores.items()
            for label, value in zip(self.classes, values.tolist(), strict=True)
        }
        return scores | {
            f"{self.name}/confusion/{self.classes[i]}/{self.classes[j]}": self.matrix[i, j].item()
            for i, j in zip(*self.matrix.nonzero(), strict=True)
        }


def class_reports(task: Any, spec: Spec) -> Iterator[ClassReport]:
    """Yield a report for each held-out split and each output that has a class for each example."""
    heads: dict[Any, Spec] = spec.heads or {None: spec}
    heads = {name: head for name, head in heads.items() if not head.positions}
    classes = {name: list(map(str, head.classes)) for name, head in heads.items() if head.classes}
    for split in ("val", "test") if classes and hasattr(task, "predictions") else ():
        if (found := task.predictions(split)) is None:
            continue
        y, output, weight = found
        for name, labels in classes.items():
            true, logits = (y, output) if name is None else (y[name], output[name])
            title = split if name is None else f"{split}/{name}"
            yield _report(title, labels, true, np.asarray(logits), weight * (true >= 0))


def _report(
    name: str, classes: list[str], true: np.ndarray, logits: np.ndarray, weight: np.ndarray
) -> ClassReport:
    from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

    predicted = logits.argmax(axis=1) if logits.shape[1] > 1 else (logits[:, 0] > 0).astype(int)
    weight = weight.astype(np.float64 if (weight % 1).any() else np.int64)
    options = {"labels": np.arange(len(classes)), "sample_weight": weight}
    with warnings.catch_warnings(action="ignore"):  # Few rows to a class look like a regression.
        matrix = confusion_matrix(true, predicted, **options)
        precision, recall, f1, _ = precision_recall_fscore_support(
            true, predicted, zero_division=np.nan, **options
        )
    scores = {"precision": precision, "recall": recall, "f1": f1, "support": matrix.sum(axis=1)}
    return ClassReport(name, classes, matrix, scores)
