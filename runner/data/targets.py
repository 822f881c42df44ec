"""Decides what the targets are, and encodes them for a loss."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runner.data.dataset import Predicts, Spec, Split
from runner.errors import ConfigError, listed

MAX_GUESSED_CLASSES = 20


def guess(y: np.ndarray) -> Predicts:
    """Classes for text, one-hot rows or a few distinct whole numbers, else numbers."""
    if y.dtype.kind == "U" or (y.ndim == 2 and _one_hot(y)):
        return "classes"
    few = y.ndim == 1 and _whole(y) and len(np.unique(y)) <= MAX_GUESSED_CLASSES
    return "classes" if few else "numbers"


def encode(
    splits: dict[str, Split], predicts: Predicts
) -> tuple[dict[str, Split], np.ndarray | None]:
    """The splits with encoded targets, and the sorted class names if there are classes."""
    y = splits["train"].y
    if predicts == "classes" and y.ndim == 2 and all(_one_hot(s.y) for s in splits.values()):
        indexed = {name: replace(s, y=s.y.argmax(1)) for name, s in splits.items()}
        return indexed, np.arange(y.shape[1])
    if predicts == "classes" or (predicts == "flags" and y.ndim == 1):
        classes = _classes(y, predicts)
        return {name: _indexed(s, name, classes) for name, s in splits.items()}, classes
    if any(split.y.dtype.kind == "U" for split in splits.values()):
        raise ConfigError(
            "The targets are text, and this loss needs numbers. Use loss=cross_entropy."
        )
    if predicts == "flags" and any(s.y.min() < 0 or s.y.max() > 1 for s in splits.values()):
        raise ConfigError("loss=binary_cross_entropy needs targets from 0 to 1. Use loss=mse.")
    if predicts == "directions" and y.ndim == 1:
        raise ConfigError(
            "loss=cosine compares vectors, and each target is one number. Use loss=mse."
        )
    flat = {name: s.y.reshape(len(s), -1).astype(np.float32) for name, s in splits.items()}
    return {name: replace(s, y=flat[name]) for name, s in splits.items()}, None


def as_trained(y: np.ndarray, head: Spec) -> np.ndarray:
    """Other targets encoded as a run's were. They need not have all of its classes."""
    rows = y.reshape(len(y), -1)
    if head.classes:
        if y.ndim == 1:
            return _numbered(y, head.classes)
        if y.shape[1:] == (len(head.classes),) and _one_hot(y):
            return y.argmax(1)
    elif y.dtype.kind != "U" and rows.shape[1] == head.outputs:
        return rows.astype(np.float32)
    trained = f"{len(head.classes)} classes" if head.classes else f"{head.outputs} {head.predicts}"
    found = "text" if y.dtype.kind == "U" else f"{rows.shape[1]} numbers"
    raise ConfigError(
        f"The model predicts {trained}, and each target in this data is {found}. "
        "Give data of the same form."
    )


def _numbered(labels: np.ndarray, classes: Sequence[object]) -> np.ndarray:
    found, codes = np.unique(labels, return_inverse=True)
    index = {name: i for i, name in enumerate(classes)}
    if unknown := [repr(name) for name in found.tolist() if name not in index]:
        raise ConfigError(
            f"The data has classes that the model wasn't trained on: {listed(unknown)}. "
            f"Leave out those examples. The model knows: {listed(classes)}."
        )
    return np.array([index[name] for name in found.tolist()])[codes]


def _classes(y: np.ndarray, predicts: Predicts) -> np.ndarray:
    if y.ndim != 1 or not (y.dtype.kind == "U" or _whole(y)):
        raise ConfigError(
            "This loss needs one class for each example: text, a whole number or a one-hot row. "
            "For quantities, use loss=mse."
        )
    classes = np.unique(y)
    if len(classes) < 2:
        raise ConfigError(
            f"Every training target is {classes[0]}. A classifier needs two classes or more."
        )
    if predicts == "flags" and len(classes) > 2:
        raise ConfigError(
            f"loss=binary_cross_entropy is for two classes, and there are {len(classes)}. "
            "Use loss=cross_entropy."
        )
    return classes.astype(np.int64) if y.dtype.kind == "f" else classes


def _indexed(split: Split, name: str, classes: np.ndarray) -> Split:
    same_type = (split.y.dtype.kind == "U") == (classes.dtype.kind == "U")
    unseen = np.setdiff1d(split.y, classes) if same_type else np.unique(split.y)
    if len(unseen):
        raise ConfigError(
            f"y_{name} has classes that y_train lacks: {listed(map(repr, unseen.tolist()))}. "
            "Move some of those examples to the training data, or use loss=mse for quantities."
        )
    return replace(split, y=np.searchsorted(classes, split.y))


def _whole(y: np.ndarray) -> bool:
    return y.dtype.kind in "bui" or bool((y == np.round(y)).all())


def _one_hot(y: np.ndarray) -> bool:
    return y.dtype.kind != "U" and bool(np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all())
