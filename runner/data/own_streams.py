"""Makes a source of splits that are streams. Held-out ones are read once, into memory."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from runner import machine
from runner.data import own
from runner.data.dataset import WITHOUT_TARGETS, Source, each, labelled
from runner.data.lazy import LazyArray
from runner.data.prepare import Wanted
from runner.data.readers import Reader, reader_of, trade_examples
from runner.data.sample import MOST_KEPT, SAMPLE, Sample, joined
from runner.data.streams import Stream
from runner.errors import ConfigError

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
    for name in ("val", "test") if options["group_duplicates"] else ():
        if trade_examples(given.get("train"), given.get(name)):
            raise ConfigError(
                f"take and skip cut train and {name} from a shuffle, so each epoch would train on "
                f"examples of {name}. Use shuffle(…, reshuffle_each_iteration=False)."
            )

    def opened(name: str, data: Any) -> Reader:
        return reader_of(data, name, lambda: opened(name, again(name)), keras_semantics)

    ahead, stream, samples = options["read_ahead"], None, {}
    splits = bool(options["val_fraction"]) and not given.keys() & {"val", "x_val"}
    has_classes = predicts in ("classes", "flags") if isinstance(predicts, str) else None
    for name in (name for name in given if own.is_stream(given[name])):
        reader = opened(name, given[name])
        if name == "train" and ahead != "all":
            stream = Stream(reader, ahead, splits, has_classes)
            samples[name] = stream.first
        else:
            samples[name] = _all(reader, name) if ahead == "all" else _held_out(reader, name)
        if not samples[name].pieces:
            raise ConfigError(f"The {name} data is empty. Give it examples, or leave it out.")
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
    if stream and splits:
        return stream.with_validation(source, options["val_fraction"], options["split_seed"])
    return source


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
