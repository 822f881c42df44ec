"""Decides what the targets are, and encodes them for a loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.data.dataset import Predicts, Spec
from runner.errors import ConfigError, listed

MAX_GUESSED_CLASSES = 20
_MAX_LABEL = 2**20


def guess(y: np.ndarray, soft_labels: bool = False) -> Predicts:
    """Classes for text, one-hot rows or a few distinct whole numbers, else numbers.

    With `soft_labels`, rows of probabilities are classes too.
    """
    if y.dtype.kind == "U" or (y.ndim == 2 and _one_hot(y)) or (soft_labels and _probabilities(y)):
        return "classes"
    few = y.ndim == 1 and _whole(y) and len(np.unique(y)) <= MAX_GUESSED_CLASSES
    return "classes" if few else "numbers"


def class_of(y: np.ndarray) -> np.ndarray:
    """The class numbers of encoded targets. That of a soft label is its likeliest class."""
    return y.argmax(-1) if y.ndim > 1 and y.dtype.kind == "f" else y


def encode(
    targets: dict[str, np.ndarray],
    predicts: Predicts,
    soft_labels: bool,
    ignore_class: str | int | None,
) -> tuple[dict[str, np.ndarray], Spec]:
    """Each split's encoded targets, and what they are. Classes are numbered in sorted order."""
    y, every = targets["train"], list(targets.values())
    classes: list[Any] | None = None
    positions = y.shape[1:-1] if y.shape[-1] == 1 else y.shape[1:]
    keeps_numbers = predicts == "classes" and (y.ndim > 1 or ignore_class is not None)
    if predicts == "classes" and all(map(_probabilities if soft_labels else _one_hot, every)):
        classes, positions = list(range(y.shape[-1])), y.shape[1:-1]
    elif keeps_numbers and all(_is_label(labels.ravel()) for labels in every):
        classes = _own_numbers(every, ignore_class).tolist()
    elif predicts == "classes" or (predicts == "flags" and _is_label(y)):
        classes = _classes(y, predicts).tolist()
    elif y.dtype.kind == "U":
        raise ConfigError(
            "The targets are text, and this loss needs numbers. Use loss=cross_entropy."
        )
    elif predicts == "directions" and y.ndim == 1:
        raise ConfigError(
            "loss=cosine compares vectors, and each target is one number. Use loss=mse."
        )
    outputs = len(classes) if classes and predicts == "classes" else y[:1].size
    positions = positions if classes else ()
    head = Spec((), outputs, predicts, classes, positions=positions, ignore_class=ignore_class)
    soft = not all(map(_one_hot, every))
    return {name: as_trained(y, head, f"y_{name}", soft) for name, y in targets.items()}, head


def as_trained(y: np.ndarray, head: Spec, name: str, soft: bool = False) -> np.ndarray:
    """Targets encoded as `head` says. With `soft`, one-hot rows stay rows, as soft labels do."""
    rows = y.reshape(len(y), -1)
    if head.classes:
        if y.shape[1:] in (head.positions, (*head.positions, 1)):
            return _numbered(y, head.classes, head.ignore_class, name)
        if y.shape[1:] == (*head.positions, len(head.classes)) and _probabilities(y):
            if _one_hot(y) and not soft:
                return _numbered(y.argmax(-1), range(y.shape[-1]), head.ignore_class, name)
            if head.ignore_class is not None:
                raise ConfigError("loss.ignore_class names a label, and these are soft. Remove it.")
            return y.astype(np.float32)
    elif y.dtype.kind != "U" and rows.shape[1] == head.outputs:
        return (_multi_label(rows) if head.predicts == "flags" else rows).astype(np.float32)
    trained = f"{len(head.classes)} classes" if head.classes else f"{head.outputs} {head.predicts}"
    found = "text" if y.dtype.kind == "U" else f"{rows.shape[1]} numbers"
    raise ConfigError(
        f"The model predicts {trained}, and each target in {name} is {found}. "
        "Give data of the same form."
    )


def _own_numbers(labels: Sequence[np.ndarray], ignore_class: object) -> np.ndarray:
    """The classes 0, 1, 2… up to the highest label, so that each label keeps its number."""
    found = {label for y in labels for label in np.unique(y).tolist()} - {ignore_class}
    if found and labels[0].dtype.kind == "U":
        return np.array(sorted(found))
    if not found or min(found) < 0 or not 0 < max(found) < _MAX_LABEL:
        raise ConfigError(
            f"The labels must count two classes or more from 0, and are: {listed(sorted(found))}. "
            "If one marks what has no label, name it in loss.ignore_class."
        )
    return np.arange(int(max(found)) + 1)


def _numbered(
    labels: np.ndarray, classes: Sequence[object], ignore_class: object, name: str
) -> np.ndarray:
    labels = labels[..., 0] if labels.shape[1:][-1:] == (1,) else labels
    found = np.unique(labels)
    index = {label: i for i, label in enumerate(classes)} | {ignore_class: -1}
    if unknown := [repr(label) for label in found.tolist() if label not in index]:
        raise ConfigError(
            f"{name} has classes that y_train lacks: {listed(unknown)}. The model knows "
            f"{listed(classes)}. Leave out those examples, or train on some of them. For "
            "quantities, use loss=mse."
        )
    numbers = np.array([index[one] for one in found.tolist()], "i4" if labels.ndim > 1 else "i8")
    return numbers[np.searchsorted(found, labels)]


def _classes(y: np.ndarray, predicts: Predicts) -> np.ndarray:
    if not _is_label(y):
        raise ConfigError(
            "This loss needs one class for each example: text, a whole number or a one-hot row. "
            "For quantities use loss=mse, and for soft labels loss=cross_entropy."
        )
    classes = np.unique(y)
    if len(classes) < 2:
        raise ConfigError(
            f"Every training target is {classes[0]}. A classifier needs two classes or more."
        )
    if predicts == "flags" and len(classes) > 2:
        raise ConfigError(
            f"This loss is for two classes, and there are {len(classes)}. Use loss=cross_entropy."
        )
    return classes.astype(np.int64) if y.dtype.kind == "f" else classes


def _whole(y: np.ndarray) -> bool:
    return y.dtype.kind in "bui" or bool((y == np.round(y)).all())


def _is_label(y: np.ndarray) -> bool:
    return y.ndim == 1 and (y.dtype.kind == "U" or _whole(y))


def _multi_label(y: np.ndarray) -> np.ndarray:
    """Rows of numbers from 0 to 1. Labels of −1 and 1, as for a hinge loss, become 0 and 1."""
    if np.isin(y, (-1, 1)).all():
        return y > 0
    if y.min() < 0 or y.max() > 1:
        raise ConfigError("This loss needs targets from 0 to 1, or of −1 and 1. Use loss=mse.")
    return y


def _probabilities(y: np.ndarray) -> bool:
    """Whether each row is a distribution, to within the rounding of numbers written as text."""
    has_rows = y.ndim > 1 and y.shape[-1] > 1 and y.dtype.kind != "U"
    return has_rows and y.min() >= 0 and np.allclose(y.sum(-1), 1, rtol=0, atol=0.011)


def _one_hot(y: np.ndarray) -> bool:
    return _probabilities(y) and bool(np.isin(y, (0, 1)).all())
