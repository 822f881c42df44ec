"""Refuses streams whose splits would trade examples from one reading to the next."""

import itertools
import logging
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from runner.data.dataset import Split
from runner.data.holdout import FOUND_AGAIN
from runner.data.readers import lineages, sources
from runner.data.sample import hashes
from runner.errors import ConfigError

log = logging.getLogger(__name__)

# Steps whose order is up to the user's code. `from_generator` ends in the first.
OPAQUE = "flatmap", "interleave", "parallelinterleave"
_CUTS = frozenset({"take", "skip", "shard", "window"})


def cut_apart(given: Mapping[str, Any], after: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the pairs of splits that pick their examples by position, after one of these steps."""
    cut = {name: _cuts(given.get(name), after) for name in ("train", "val", "test")}
    return [
        (a, b)
        for a, b in itertools.combinations(cut, 2)
        # Two that only take are samples.
        if any(cut[a][data] | cut[b][data] != {"take"} for data in cut[a].keys() & cut[b].keys())
    ]


def _cuts(split: Any, after: tuple[str, ...]) -> dict[Hashable, set[str]]:
    """The steps that pick by position, for each collection of examples that they pick from."""
    found: dict[Hashable, set[str]] = {}
    for index, steps in enumerate(lineages(split)):
        later = list(itertools.dropwhile(lambda step: step not in after, reversed(steps)))
        # `enumerate` is a zip. Without it, a filter goes by what an example holds.
        numbered = later[later.index("zip") :] if "zip" in later else ()
        if cuts := _CUTS.intersection(later) | {"filter"}.intersection(numbered):
            source, earlier = sources(split)[index], _CUTS.intersection(steps[len(later) :])
            # Not by identity, as each split may have made the same source anew.
            examples = int(source.cardinality()), repr(list(source.take(16))), earlier
            found.setdefault(examples, set()).update(cuts)
    return found


def check_shuffles(given: Mapping[str, Any]) -> None:
    """Refuse splits that are cut from a reshuffle. A cache or noise would hide it from reading."""
    for one, other in cut_apart(given, ("reshuffle",)):
        raise ConfigError(
            f"{one} and {other} are cut by position from a shuffle that is new in each reading, so "
            "they would share examples. Use shuffle(…, reshuffle_each_iteration=False), and "
            "shuffle=False in list_files."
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
    fix = "Pick them by a fixed seed, as with np.random.default_rng(0) in the data function."
    if traded or found.any():
        raise ConfigError(f"{what}, so other splits would get some of its own. {fix}")
    log.warning("%s. If it is cut from the same data as train, its scores leak. %s", what, fix)


def _contents(pieces: Iterable[Split]) -> tuple[np.ndarray, list[int]]:
    inputs, targets = [np.zeros(0, np.uint64)], []
    for piece in pieces:
        inputs.append(hashes(piece.x))
        targets += hashes(piece.y).tolist()
    return np.concatenate(inputs), sorted(targets)
