"""Gives each metric the targets and predictions in the form that it expects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from scipy import special

from runner.data.dataset import Spec
from runner.data.targets import class_of
from runner.errors import ConfigError, listed
from runner.nn.activations import PROBABILITIES
from runner.nn.metrics import Direction, Metric
from runner.nn.network import Output

_WRAPPER = keras.metrics.MeanMetricWrapper
# Parts of the names of Keras's metrics: those that compare rows with a value for every class,
_BY_CLASS = ("categorical", "iou", "f1", "fbeta", "divergence")
# and those that count right and wrong answers, and so need hard labels.
_COUNTING = (
    *("accuracy", "auc", "precision", "recall", "sensitivity"),
    *("positives", "negatives", "iou", "f1", "fbeta"),
)


def for_outputs(
    make: Callable[[Spec], Sequence[Metric]], outputs: Mapping[str, Output]
) -> dict[str, list[Metric]]:
    """For each output, those metrics that can score it. One that can score none is refused."""
    suited: dict[str, list[Metric]] = {name: [] for name in outputs}
    for twins in zip(*(make(output.spec) for output in outputs.values()), strict=True):
        faults = dict(zip(outputs, map(_fault, twins, outputs.values()), strict=True))
        if all(faults.values()):
            raise ConfigError(
                f"The metric {twins[0].name} can't score these targets: {listed(faults.values())}. "
                "Remove it from metrics, or choose a loss for its kind of target."
            )
        for name, metric in zip(outputs, twins, strict=True):
            suited[name] += [] if faults[name] else [metric]
    return suited


def update(metric: Metric, output: Output, y: Any, prediction: Any, weight: Any) -> None:
    """Add rows of encoded targets and of the network's output to a metric.

    A user's own gets a probability for each of the model's units, and class numbers unless the
    source gave rows.
    """
    spec = output.spec
    if spec.predicts == "flags" and "iou" in _kind(metric):  # Each output is a pixel.
        weight, spec = np.repeat(weight, spec.outputs), replace(spec, classes=[0, 1])
        y, prediction = np.int64(y.ravel() > 0.5), prediction.reshape(-1, 1)
    if spec.predicts in PROBABILITIES:
        y, prediction = _for_classes(metric, spec, y, prediction, output.one_unit)
    else:
        prediction = output.in_units(prediction)
    if isinstance(metric, keras.Metric):
        prediction = prediction.astype(np.float32)
    metric.update_state(y, prediction, sample_weight=weight)


def result(metric: Metric, spec: Spec) -> float:
    """One number. Of a value for each class, that is the mean, or the positive one's of two."""
    values = np.asarray(metric.result(), np.float64)
    return float(values[1] if values.shape == (len(spec.classes or ()),) == (2,) else values.mean())


def direction(metric: Metric) -> Direction:
    """Which way is better: a metric's `direction`, or what Keras records for its own."""
    recorded: dict[Any, Direction] = {"up": "max", "down": "min"}
    return getattr(metric, "direction", recorded.get(getattr(metric, "_direction", None)))


def _for_classes(
    metric: Metric, spec: Spec, y: Any, logits: Any, one_unit: bool
) -> tuple[Any, Any]:
    kind, options = _kind(metric), vars(metric)
    takes_logits = options.get("from_logits") or options.get("_from_logits")
    picks = options.get("class_id") is not None or options.get("top_k")
    by_class = picks or kind == "accuracy" or ("binary" not in kind and _has(kind, _BY_CLASS))
    if spec.predicts == "flags" and spec.classes and by_class:
        logits = np.pad(logits, [(0, 0), (1, 0)])
    elif spec.predicts == "flags" or (spec.outputs == 2 and (kind or one_unit) and not by_class):
        if spec.predicts == "classes":  # The second class is the positive one.
            y, logits = class_of(y), np.diff(logits)
        return np.float32(y.reshape(logits.shape)), logits if takes_logits else special.expit(
            logits
        )

    if kind == "accuracy" or options.get("sparse_y_pred"):
        prediction = logits.argmax(1)
    else:
        prediction = logits if takes_logits else special.softmax(logits, 1)
    sparse = "sparse" in kind or kind == "accuracy" or options.get("sparse_y_true")
    if sparse or not (kind or spec.one_hot):
        return class_of(y), prediction
    if y.ndim == 1 or _has(kind, _COUNTING):
        y = np.float32(class_of(y)[:, None] == np.arange(logits.shape[1]))
    return y, prediction


def _kind(metric: Metric) -> str:
    """The name of the metric of Keras's that this is or extends, in lower case, or else ""."""
    classes: list[Any] = [getattr(metric, "_fn", None)] * (type(metric) is _WRAPPER)
    for each in [*classes, *type(metric).__mro__]:
        if (getattr(each, "__module__", None) or "").startswith("keras."):
            is_base = each in _WRAPPER.__mro__
            return "" if is_base else each.__name__.lower().replace("_", "")
    return ""


def _has(kind: str, parts: Sequence[str]) -> bool:
    return any(part in kind for part in parts)


def _fault(metric: Metric, output: Output) -> str | None:
    """Why a metric can't score an output, found by trying it on two made-up rows."""
    spec = output.spec
    is_probability = spec.predicts in PROBABILITIES or output.activation == "sigmoid"
    if _has(_kind(metric), _COUNTING) and not is_probability:
        return "it is for classes, and they are taken as numbers"
    prediction = np.full((2, spec.outputs), 0.5)
    y = np.arange(2) if spec.classes else np.eye(2, spec.outputs, dtype=np.float32)
    try:
        with np.errstate(all="ignore"):
            update(metric, output, y, prediction, np.ones(2, np.float32))
            result(metric, spec)
    except Exception as error:  # A user's metric can raise anything.
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200].rstrip('.')}"
    return None
