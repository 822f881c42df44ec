"""Turns a source into a data set: checked, split, encoded and measured."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from runner.data import copies, ids, targets
from runner.data.checks import checked, named_arrays
from runner.data.dataset import (
    Dataset,
    Input,
    Predicts,
    Source,
    Spec,
    Split,
    labelled,
)
from runner.data.measures import fingerprint, input_scaling, standardizing
from runner.errors import ConfigError, listed

# What the loss needs: one kind of target, or a kind for each of its terms. None is a guess.
Wanted = Predicts | Mapping[str, Predicts | None] | None
# The label that each term of the loss ignores, if any.
Ignored = Mapping[str, str | int | None]


def prepare(
    source: Source,
    predicts: Wanted = None,
    *,
    val_fraction: float = 0.2,
    split_seed: int = 0,
    normalize: bool = True,
    group_duplicates: bool = True,
    soft_labels: bool = False,
    ignored: Ignored | None = None,
) -> Dataset:
    """The data set that a source gives. The last two keywords follow from the loss."""
    splits, prints = own_splits(source)
    vocabulary = ids.vocabulary(source, required=predicts == "tokens")
    if predicts == "tokens":
        splits, kinds = splits if source.encoding else _as_sequences(splits, vocabulary), {}
    elif predicts == "nothing":
        kinds = _strata(splits)
    elif labelled(splits["train"].y, "y"):
        splits, kinds = _encoded(splits, predicts, soft_labels, ignored or {})
    else:
        raise ConfigError(
            "The data lacks y_train. Give both x_train and y_train, choose a task that needs "
            "no targets, or for a model's own train_step set loss=none."
        )
    groups = None
    if "val" not in splits and val_fraction:
        whole = splits["train"]
        classified = (name for name, kind in kinds.items() if kind[1] is not None)
        labels = (targets.class_of(_head(whole, name).y) for name in classified)
        groups = copies.groups(whole) if group_duplicates else None
        strata = next((y for y in labels if y.ndim == 1), np.zeros(len(whole), int))
        held = hold_out(strata, val_fraction, split_seed, groups)
        val = replace(whole.take(held), augmentation=None)
        splits |= {"train": whole.take(~held), "val": val}
        if not (splits["train"].weight.any() and val.weight.any()):
            raise ConfigError(
                "After the split, every training or every validation example weighs 0. "
                "Drop those examples, or try another data.split_seed."
            )

    train = splits["train"]
    if predicts == "tokens" and vocabulary:
        spec, normalize = Spec((), vocabulary, "tokens"), False
    elif predicts == "nothing":
        spec, splits = Spec((), 0, "nothing"), {k: replace(v, y={}) for k, v in splits.items()}
    else:
        heads = {}
        for name, (kind, classes) in kinds.items():
            given = _head(source.train, name).y
            heads[name] = replace(
                _described(_head(train, name).y, kind, classes, normalize),
                ignore_class=_ignored_by(ignored or {}, name),
                target_shape=given.shape[1:],
                target_dtype=given.dtype.name if given.dtype.kind in "bui" else "float32",
            )
        total = sum(head.outputs for head in heads.values())
        spec = Spec((), total, "numbers", heads=heads) if isinstance(train.y, dict) else heads[""]
    scaled = normalize and (source.white is not None or source.encoding is None)

    def measured(x: np.ndarray) -> Input:
        return Input(x.shape[1:], input_scaling(x, source.white, source.black) if scaled else None)

    if isinstance(train.x, dict):
        spec = replace(spec, inputs={name: measured(x) for name, x in train.x.items()})
    else:
        only = measured(train.x)
        spec = replace(spec, input_shape=only.shape, input_scaling=only.scaling)
    spec = replace(spec, encoding=source.encoding, vocabulary=vocabulary)
    return Dataset(splits, spec, prints, copies.overlap(splits), groups is not None)


def own_splits(source: Source) -> tuple[dict[str, Split], dict[str, str]]:
    """The splits that the source came with, checked, and their fingerprint."""
    splits = {"train": checked(source.train, "train")}
    for name, split in (("val", source.val), ("test", source.test)):
        if split is not None:
            splits[name] = checked(split, name, splits["train"])
    arrays = (item for name, split in splits.items() for item in named_arrays(split, name).items())
    return splits, source.fingerprint | {label: fingerprint(array) for label, array in arrays}


def hold_out(
    strata: np.ndarray, fraction: float, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """A mask of about `fraction` of each stratum, which leaves every stratum an example.

    Examples with the same value in `groups` stay together.
    """
    if groups is not None:
        _, first, inverse, sizes = np.unique(groups, True, True, True)
        # Groups of like size are a stratum of their own, which keeps the share of examples right.
        own = 64 * np.unique(strata[first], return_inverse=True)[1] + np.log2(sizes).astype(int)
        return hold_out(own, fraction, seed)[inverse]
    shuffled = np.random.RandomState(seed).permutation(len(strata))
    ordered = shuffled[np.argsort(strata[shuffled], kind="stable")]
    # Taking evenly spaced examples carries each stratum's rounding over to the next.
    taken = np.diff(np.round(np.arange(len(strata) + 1) * fraction)) > 0
    starts = np.unique(strata[ordered], return_index=True)[1]
    taken[starts[np.logical_and.reduceat(taken, starts)]] = False
    if not taken.any():
        raise ConfigError(
            f"data.val_fraction={fraction} of {len(strata)} examples leaves none to validate on. "
            "Raise it, or use data.val_fraction=0 to train without validation."
        )
    held = np.zeros(len(strata), bool)
    held[ordered[taken]] = True
    return held


def for_one_target(wanted: Wanted) -> Predicts | None:
    """The one kind of target that suits every term of the loss."""
    if not isinstance(wanted, Mapping):
        return wanted
    kinds = {kind for kind in wanted.values() if kind}
    if len(kinds) > 1 and kinds != {"numbers", "directions"}:
        raise ConfigError(
            f"The losses {listed(wanted)} need different kinds of target. Sum losses of one kind."
        )
    return min(kinds, default=None)  # Of numbers and directions, the one that isn't rescaled.


def _encoded(
    splits: dict[str, Split], wanted: Wanted, soft_labels: bool, ignored: Ignored
) -> tuple[dict[str, Split], dict[str, tuple[Predicts, np.ndarray | None]]]:
    """The splits with encoded targets, and each target's kind and classes. A lone one is ''."""
    y = splits["train"].y
    if not isinstance(y, dict):
        predicts = for_one_target(wanted) or targets.guess(y, soft_labels)
        splits, classes = targets.encode(splits, predicts, soft_labels, _ignored_by(ignored, ""))
        return splits, {"": (predicts, classes)}
    encoded, kinds = {}, {}
    for head in y:
        own = wanted[head] if isinstance(wanted, Mapping) and head in wanted else wanted
        if isinstance(own, Mapping) and own.keys() & y.keys():
            own = None  # The loss lacks a term for it, which is refused with the loss.
        predicts = for_one_target(own) or targets.guess(y[head], soft_labels)
        try:
            alone = {name: _head(split, head) for name, split in splits.items()}
            ignore_class = _ignored_by(ignored, head)
            encoded[head], classes = targets.encode(alone, predicts, soft_labels, ignore_class)
        except ConfigError as error:
            raise ConfigError(f"For the output {head}: {error}") from None
        kinds[head] = predicts, classes
    return {
        name: replace(split, y={head: encoded[head][name].y for head in y})
        for name, split in splits.items()
    }, kinds


def _ignored_by(ignored: Ignored, head: str) -> str | int | None:
    labels = {ignored[head]} if head in ignored else set(ignored.values())
    if len(labels) > 1:
        raise ConfigError(f"Give the losses {listed(ignored)} the same ignore_class.")
    return next(iter(labels), None)


def _as_sequences(splits: dict[str, Split], vocabulary: int | None) -> dict[str, Split]:
    if not vocabulary:
        raise ConfigError(
            "This task takes data=text, or an array with a row of ids for each sequence: whole "
            "numbers from 1 up to a million, padded with zeros."
        )
    return {name: ids.to_continue(split, name) for name, split in splits.items()}


def _strata(splits: dict[str, Split]) -> dict[str, tuple[Predicts, np.ndarray | None]]:
    """Classes that the task ignores still decide the split, so that it is a classifier's too."""
    y = splits["train"].y
    if isinstance(y, dict) or y.ndim > 1 or targets.guess(y) != "classes":
        return {}
    return {"": ("classes", np.unique(y))}


def _head(split: Split, name: str) -> Split:
    return replace(split, y=split.y[name]) if isinstance(split.y, dict) else split


def _described(
    y: np.ndarray, predicts: Predicts, classes: np.ndarray | None, normalize: bool
) -> Spec:
    if classes is None:
        scaling = standardizing(y) if normalize and predicts == "numbers" else None
        return Spec((), y.shape[1], predicts, target_scaling=scaling)
    labels, outputs = targets.class_of(y), 1 if predicts == "flags" else len(classes)
    counts = np.bincount(labels[labels >= 0], minlength=len(classes)).tolist()
    return Spec((), outputs, predicts, classes.tolist(), counts, positions=labels.shape[1:])
