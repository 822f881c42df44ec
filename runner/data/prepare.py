"""Turns a source into a data set: checked, split, encoded and measured."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from runner.data import copies, ids, targets
from runner.data.checks import checked, named_arrays
from runner.data.dataset import (
    WITHOUT_TARGETS,
    Arrays,
    Dataset,
    Input,
    Predicts,
    Source,
    Spec,
    Split,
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
    heads: dict[str, Spec] = {}
    if predicts not in WITHOUT_TARGETS:
        splits, heads = _encoded(splits, predicts, soft_labels, ignored or {})
    elif predicts == "tokens" and not source.encoding:
        splits = _as_sequences(splits, vocabulary)
    groups = None
    if "val" not in splits and val_fraction:
        whole = splits["train"]
        groups = copies.groups(whole) if group_duplicates else None
        held = hold_out(_strata(whole, heads), val_fraction, split_seed, groups)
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
        y, given = _by_output(train.y), _by_output(source.train.y)
        heads = {k: _measured(head, y[k], given[k], normalize) for k, head in heads.items()}
        total = sum(head.outputs for head in heads.values())
        spec = heads.get("") or Spec((), total, "numbers", heads=heads)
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
) -> tuple[dict[str, Split], dict[str, Spec]]:
    """The splits with encoded targets, and what each output predicts."""
    if not (outputs := _by_output(splits["train"].y)):
        raise ConfigError(
            "The data lacks y_train. Give both x_train and y_train, choose a task that needs "
            "no targets, or for a model's own train_step set loss=none."
        )
    encoded, heads = {}, {}
    for head, y in outputs.items():
        # If other outputs have terms of the loss and this one has none, the loss is refused later.
        named = isinstance(wanted, Mapping) and wanted.keys() & outputs.keys()
        own = wanted.get(head) if isinstance(wanted, Mapping) and named else for_one_target(wanted)
        given = {name: _by_output(split.y)[head] for name, split in splits.items()}
        try:
            encoded[head], heads[head] = targets.encode(
                given, own or targets.guess(y, soft_labels), soft_labels, _ignored_by(ignored, head)
            )
        except ConfigError as error:
            raise ConfigError(f"For the output {head}: {error}" if head else str(error)) from None
    several = {name: {head: y[name] for head, y in encoded.items()} for name in splits}
    ys = encoded.get("", several)
    return {name: replace(split, y=ys[name]) for name, split in splits.items()}, heads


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


def _by_output(y: Arrays) -> dict[str, np.ndarray]:
    """A lone target has the name ''."""
    return y if isinstance(y, dict) else {"": y}


def _strata(split: Split, heads: dict[str, Spec]) -> np.ndarray:
    """Each example's class. Those that the task ignores count too, as for a classifier's split."""
    y = _by_output(split.y)
    labels = [targets.class_of(y[name]) for name, head in heads.items() if head.classes]
    if not heads and "" in y and targets.guess(y[""]) == "classes":
        labels = [y[""]]
    return next((found for found in labels if found.ndim == 1), np.zeros(len(split), int))


def _measured(head: Spec, y: np.ndarray, given: np.ndarray, normalize: bool) -> Spec:
    """`y` are the training split's encoded targets, and `given` are the source's."""
    dtype = given.dtype.name if given.dtype.kind in "bui" else "float32"
    head = replace(head, target_shape=given.shape[1:], target_dtype=dtype)
    if not head.classes:
        scaled = normalize and head.predicts == "numbers"
        return replace(head, target_scaling=standardizing(y) if scaled else None)
    labels = targets.class_of(y)
    counts = np.bincount(labels[labels >= 0], minlength=len(head.classes))
    return replace(head, class_counts=counts.tolist(), positions=labels.shape[1:])
