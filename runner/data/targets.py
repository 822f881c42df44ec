"""Decides what the targets are, and encodes them for a loss."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from runner.data.dataset import Predicts, Spec, Split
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
    splits: dict[str, Split],
    predicts: Predicts,
    soft_labels: bool = False,
    ignore_class: str | int | None = None,
) -> tuple[dict[str, Split], np.ndarray | None]:
    """The splits with encoded targets, and the sorted class names if there are classes."""

    def encoded(function: Callable[[np.ndarray], np.ndarray]) -> dict[str, Split]:
        return {name: replace(split, y=function(split.y)) for name, split in splits.items()}

    y, all_targets = splits["train"].y, [split.y for split in splits.values()]
    if predicts == "classes" and all(map(_one_hot, all_targets)):
        return encoded(lambda y: _from_rows(y, ignore_class)), np.arange(y.shape[-1])
    if predicts == "classes" and soft_labels and all(map(_probabilities, all_targets)):
        return encoded(lambda y: _from_rows(y, ignore_class, soft=True)), np.arange(y.shape[-1])
    as_they_are = y.ndim > 1 or ignore_class is not None
    if predicts == "classes" and as_they_are and all(_is_label(y.ravel()) for y in all_targets):
        classes = _own_numbers(all_targets, ignore_class)
        return encoded(lambda y: _numbered(y, classes.tolist(), ignore_class)), classes
    if predicts == "classes" or (predicts == "flags" and _is_label(y)):
        classes = _classes(y, predicts)
        return {name: _indexed(s, name, classes) for name, s in splits.items()}, classes
    if any(split.y.dtype.kind == "U" for split in splits.values()):
        raise ConfigError(
            "The targets are text, and this loss needs numbers. Use loss=cross_entropy."
        )
    if predicts == "flags":
        return encoded(_multi_label), None
    if predicts == "directions" and y.ndim == 1:
        raise ConfigError(
            "loss=cosine compares vectors, and each target is one number. Use loss=mse."
        )
    return encoded(_rows), None


def as_trained(y: np.ndarray, head: Spec) -> np.ndarray:
    """Other targets encoded as a run's were. They need not have all of its classes."""
    rows = y.reshape(len(y), -1)
    if head.classes:
        if y.shape[1:] in (head.positions, (*head.positions, 1)):
            return _numbered(y, head.classes, head.ignore_class)
        if y.shape[1:] == (*head.positions, len(head.classes)) and _probabilities(y):
            return _from_rows(y, head.ignore_class, soft=not _one_hot(y))
    elif y.dtype.kind != "U" and rows.shape[1] == head.outputs:
        return _multi_label(y) if head.predicts == "flags" else _rows(y)
    trained = f"{len(head.classes)} classes" if head.classes else f"{head.outputs} {head.predicts}"
    found = "text" if y.dtype.kind == "U" else f"{rows.shape[1]} numbers"
    raise ConfigError(
        f"The model predicts {trained}, and each target in this data is {found}. "
        "Give data of the same form."
    )


def _from_rows(y: np.ndarray, ignore_class: object, soft: bool = False) -> np.ndarray:
    if not soft:
        return _numbered(y.argmax(-1), range(y.shape[-1]), ignore_class)
    if ignore_class is not None:
        raise ConfigError("loss.ignore_class names a label, and these are soft. Remove it.")
    return y.astype(np.float32)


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


def _numbered(labels: np.ndarray, classes: Sequence[object], ignore_class: object) -> np.ndarray:
    labels = labels[..., 0] if labels.shape[1:][-1:] == (1,) else labels
    found = np.unique(labels)
    index = {name: i for i, name in enumerate(classes)} | {ignore_class: -1}
    if unknown := [repr(name) for name in found.tolist() if name not in index]:
        raise ConfigError(
            f"The data has classes that the model wasn't trained on: {listed(unknown)}. "
            f"Leave out those examples. The model knows: {listed(classes)}."
        )
    numbers = np.array([index[name] for name in found.tolist()], "i4" if labels.ndim > 1 else "i8")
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


def _is_label(y: np.ndarray) -> bool:
    return y.ndim == 1 and (y.dtype.kind == "U" or _whole(y))


def _rows(y: np.ndarray) -> np.ndarray:
    return y.reshape(len(y), -1).astype(np.float32)


def _multi_label(y: np.ndarray) -> np.ndarray:
    """Rows of numbers from 0 to 1. Labels of −1 and 1, as for a hinge loss, become 0 and 1."""
    if np.isin(y, (-1, 1)).all():
        return _rows(y > 0)
    if y.min() < 0 or y.max() > 1:
        raise ConfigError("This loss needs targets from 0 to 1, or of −1 and 1. Use loss=mse.")
    return _rows(y)


def _probabilities(y: np.ndarray) -> bool:
    """Whether each row is a distribution, to within the rounding of numbers written as text."""
    has_rows = y.ndim > 1 and y.shape[-1] > 1 and y.dtype.kind != "U"
    return has_rows and y.min() >= 0 and np.allclose(y.sum(-1), 1, rtol=0, atol=0.011)


def _one_hot(y: np.ndarray) -> bool:
    return _probabilities(y) and bool(np.isin(y, (0, 1)).all())
