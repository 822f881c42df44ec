"""Refuses streams whose splits would trade examples from one reading to the next."""

import itertools
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from runner.data.dataset import Split
from runner.data.holdout import FOUND_AGAIN
from runner.data.readers import lineages
from runner.data.sample import hashes
from runner.errors import ConfigError

log = logging.getLogger(__name__)

# Steps whose order is up to the user's code. `from_generator` ends in the first.
OPAQUE = "flatmap", "interleave", "parallelinterleave"


def cut_apart(given: Mapping[str, Any], after: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the pairs of splits that pick their examples by position, after one of these steps."""

    def cuts(data: Any) -> set[str]:
        found = set()
        for steps in lineages(data):
            later = list(itertools.dropwhile(lambda step: step not in after, reversed(steps)))
            found |= {"take", "skip", "shard", "window"}.intersection(later)
            # `enumerate` is a zip. Without it, a filter goes by what an example holds.
            found |= {"filter"}.intersection(later[later.index("zip") :] if "zip" in later else ())
        return found

    cut = {name: found for name in ("train", "val", "test") if (found := cuts(given.get(name)))}
    # Two that only take are samples, each of its own data.
    return [(a, b) for a, b in itertools.combinations(cut, 2) if cut[a] | cut[b] != {"take"}]


def check_shuffles(given: Mapping[str, Any]) -> None:
    """Refuse splits that are cut from a reshuffle. A cache or noise would hide it from reading."""
    for one, other in cut_apart(given, ("reshuffle",)):
        raise ConfigError(
            f"{one} and {other} are cut by position from a shuffle that is new in each reading, so "
            "they would share examples. Use shuffle(…, reshuffle_each_iteration=False)."
        )


def check_steady(
    name: str, first: Iterable[Split], later: Iterable[Split], train: Iterable[Split]
) -> None:
    """Refuse a held-out split whose two readings differ by more than order and augmentation."""
    (inputs, targets), (inputs_later, targets_later) = _contents(first), _contents(later)
    found = np.isin(inputs_later, inputs)
    if found.sum() >= FOUND_AGAIN * len(found):
        return
    # Other examples may have as many of each class, but some were then among those to train on.
    traded = np.isin(inputs_later[~found], _contents(train)[0]).mean() > 1 - FOUND_AGAIN
    if targets and targets == targets_later and not traded:
        return
    what = f"The {name} data gave other examples when it was made again"
    fix = "Split by a fixed seed, as with np.random.default_rng(0), before any other shuffle."
    if traded or found.any():
        raise ConfigError(f"{what}, so other splits would get some of its own. {fix}")
    log.warning("%s. If it is cut from the same data as train, its scores leak. %s", what, fix)


def _contents(pieces: Iterable[Split]) -> tuple[np.ndarray, list[int]]:
    inputs, targets = [np.zeros(0, np.uint64)], []
    for piece in pieces:
        inputs.append(hashes(piece.x))
        targets += hashes(piece.y).tolist()
    return np.concatenate(inputs), sorted(targets)
