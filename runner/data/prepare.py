"""Turns a source into a data set: checked, split, encoded and measured."""

import hashlib

import numpy as np

from runner.data import targets
from runner.data.checks import checked
from runner.data.dataset import Dataset, Predicts, Scaling, Source, Spec, Split
from runner.errors import ConfigError


def prepare(
    source: Source,
    predicts: Predicts | None = None,
    *,
    val_fraction: float = 0.2,
    split_seed: int = 0,
    normalize: bool = True,
) -> Dataset:
    """Without `predicts`, the kind of target is guessed from the training data."""
    splits = {"train": checked(source.train, "train")}
    for name, split in (("val", source.val), ("test", source.test)):
        if split is not None:
            splits[name] = checked(split, name, splits["train"])
    fingerprint = source.fingerprint | {name: _fingerprint(split) for name, split in splits.items()}

    predicts = predicts or targets.guess(splits["train"].y)
    splits, classes = targets.encode(splits, predicts)
    if "val" not in splits and val_fraction:
        whole = splits["train"]
        strata = np.zeros(len(whole), int) if classes is None else whole.y
        held = hold_out(strata, val_fraction, split_seed)
        splits |= {"train": whole.take(~held), "val": whole.take(held)}

    train = splits["train"]
    scale_inputs = normalize and (source.white is not None or source.encoding is None)
    spec = Spec(
        input_shape=train.x.shape[1:],
        outputs=train.y.shape[1] if classes is None else 1 if predicts == "flags" else len(classes),
        predicts=predicts,
        classes=None if classes is None else classes.tolist(),
        class_counts=None
        if classes is None
        else np.bincount(train.y, minlength=len(classes)).tolist(),
        input_scaling=_input_scaling(train.x, source.white) if scale_inputs else None,
        encoding=source.encoding,
        target_scaling=standardizing(train.y) if normalize and predicts == "numbers" else None,
    )
    return Dataset(splits, spec, fingerprint)


def hold_out(strata: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A mask of about `fraction` of each stratum, which leaves every stratum an example."""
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


def standardizing(values: np.ndarray) -> Scaling:
    """Zero mean and unit variance along the last axis. A constant feature is divided by 1."""
    rows = values.reshape(-1, values.shape[-1])
    varies = rows.min(axis=0) < rows.max(axis=0)
    scale = np.where(varies, rows.std(axis=0, dtype=np.float64), 1.0)
    return Scaling(rows.mean(axis=0, dtype=np.float64).tolist(), scale.tolist())


def _input_scaling(x: np.ndarray, white: float | None) -> Scaling:
    has_channels = x.ndim == 4 and x.shape[-1] in (1, 3, 4)
    if white is None and x.dtype == np.uint8 and (has_channels or x.ndim == 3):
        white = 255 if x.max() > 1 else 1
    if white is not None:
        return Scaling([0.0], [float(white)])
    if has_channels:  # Float pixels don't say what white is, so their range does.
        low, high = min(0.0, float(x.min())), float(x.max())
        return Scaling([low], [(high - low) or 1.0])
    return standardizing(x)


def _fingerprint(split: Split) -> str:
    digest = hashlib.sha256()
    for array in (split.x, split.y, split.weight):
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return f"{len(split)} examples, sha256 {digest.hexdigest()[:16]}"
