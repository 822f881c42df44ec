"""Makes a source of splits that are streams. Held-out ones are read once, into memory."""

import logging
import math
import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from runner import machine
from runner.data import leaks, own
from runner.data.dataset import WITHOUT_TARGETS, Source, Split, each, labelled
from runner.data.holdout import Holdout, comes_round
from runner.data.lazy import LazyArray
from runner.data.prepare import Wanted
from runner.data.readers import AS_BATCH, Reader, reader_of
from runner.data.sample import MOST_KEPT, SAMPLE, Sample, joined
from runner.data.streams import Stream
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

_ON_DEVICE_BYTES = 2**27


def source_of(
    given: Mapping[str, Any],
    again: Callable[[str], Any],
    options: Mapping[str, Any],
    predicts: Wanted,
    keras_semantics: bool,
) -> Source:
    """`again(name)` makes a split anew, and `options` is the config's `data`."""
    if checks_leaks := options["group_duplicates"]:
        leaks.check_shuffles(given)

    def opened(name: str, data: Any) -> Reader:
        return reader_of(data, name, lambda: opened(name, again(name)), keras_semantics)

    ahead, stream, samples, readers = options["read_ahead"], None, {}, {}
    splits = bool(options["val_fraction"]) and not given.keys() & {"val", "x_val"}
    has_classes = predicts in ("classes", "flags") if isinstance(predicts, str) else None
    for name in (name for name in given if own.is_stream(given[name])):
        reader = readers[name] = opened(name, given[name])
        if name == "train" and ahead != "all":
            stream = Stream(reader, ahead, splits, has_classes)
            samples[name] = stream.first
        else:
            samples[name] = _all(reader, name) if ahead == "all" else _held_out(reader, name)
        if not samples[name].pieces:
            raise ConfigError(f"The {name} data is empty. Give it examples, or leave it out.")
        _check_batches(reader, name)
    arrays = {name: array for name, array in given.items() if name not in samples}
    everything = [piece for sample in samples.values() for piece in sample.pieces]
    for name, sample in samples.items():
        split = joined(sample.pieces, everything)
        x = each(_off_device, split.x) if ahead == "all" else split.x
        y = split.y if labelled(split.y, "y") else None
        arrays |= own.parts_of((x, y, split.weight), name)
    source = replace(own.source_of(arrays), stream=stream)
    varies = any(None in x.shape for x in labelled(source.train.x, "x").values())
    if varies and (not stream or predicts in WITHOUT_TARGETS):
        raise ConfigError(
            "The data's shapes vary, which only task=supervised takes, and not with "
            "data.read_ahead=all. Resize or pad every example to one shape."
        )
    fraction, seed = options["val_fraction"], options["split_seed"]
    if stream and splits:
        source = stream.with_validation(source, fraction, seed)
    elif splits and checks_leaks and "train" in readers:
        reader, sample = readers["train"], samples["train"]
        if comes_round(reader, sample) and not Holdout.of(reader, sample, fraction, seed):
            raise ConfigError(
                "The train data repeats its examples, altered, so those held out of it would be "
                "trained on too. Give each example once, or return a val split."
            )

    # A generator's next epoch calls the function again, which must split as it did.
    is_remade = stream and not readers["train"].restarts
    cut = {name for pair in leaks.cut_apart(given, leaks.OPAQUE) for name in pair}
    for name in ("val", "test") if checks_leaks else ():
        if is_remade and (label := f"x_{name}") in given:
            first = [Split.of(own.as_arrays(given[label], label), {})]
            later = iter([Split.of(own.as_arrays(again(label), label), {})])
        elif name not in samples or not samples[name].whole:
            continue
        elif is_remade:  # Only the split is in question, not what is drawn while reading it.
            one, other = readers[name].reopened(), readers[name].reopened()
            draws = random.getstate(), np.random.get_state()
            first = list(one.first_pass())
            random.setstate(draws[0])
            np.random.set_state(draws[1])
            later = other.first_pass()
        elif name in cut:
            first, later = samples[name].pieces, readers[name].later_pass()
        else:
            continue
        leaks.check_steady(name, first, later, stream.first.pieces if stream else ())
    return source


def _check_batches(reader: Reader, name: str) -> None:
    """One example may look like a batch: vectors of one length, or a picture and its mask."""
    shapes = reader.guessed_from
    are_vectors = {len(shape) for shape in shapes} == {1}
    has_picture = any(shape[2:] in ((3,), (4,)) or shape[1:] == (shape[0], 1) for shape in shapes)
    what = f"The {name} data begins with the shapes {listed(shapes)}, which"
    if are_vectors and len(shapes) < 3 and not reader.restarts:  # A dataset declares its axes.
        raise ConfigError(
            f"{what} may be a batch or not. {AS_BATCH} If it is a batch, give x as x[:, None]."
        )
    if are_vectors or (has_picture and len({shape[:2] for shape in shapes}) == 1):
        log.warning("%s are read as a batch. %s", what, AS_BATCH)


def _held_out(reader: Reader, name: str) -> Sample:
    """A finite one of known length is bounded by memory alone."""
    most = SAMPLE if reader.elements == math.inf else MOST_KEPT
    if reader.elements and reader.elements < math.inf:
        most = math.inf, machine.memory() // 4
    sample = Sample([]).extend(reader.first_pass(), most)
    if not sample.whole:
        log.warning("Only the first %s examples of %s are scored.", f"{sample.examples:,}", name)
    return sample


def _all(reader: Reader, name: str) -> Sample:
    most = 0 if reader.elements == math.inf else machine.memory() // 3
    if not (sample := Sample([]).extend(reader.first_pass(), (math.inf, most))).whole:
        raise ConfigError(
            f"The {name} data is endless or too large for memory, and this task or "
            "data.read_ahead=all needs all of it at once. Add .take(N)."
        )
    return sample


def _off_device(x: Any) -> Any:
    """A large array is given to the device a block at a time."""
    if isinstance(x, np.ndarray) and x.nbytes > _ON_DEVICE_BYTES:
        return LazyArray(x.__getitem__, np.arange(len(x)), x.shape[1:], x.dtype)
    return x
