"""When a fit traced its steps, so that a rerun can make the same traces.

As in Keras, a trace keeps the Python values that it read, and each shape of batch has its own. One
first made after a resume would otherwise see what the program or a callback has changed since.
"""

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.struct_pb2 import StructuredValue
from tensorflow.python.saved_model.nested_structure_coder import NotEncodableError

from runner.keras_fit.attributes import Attributes
from runner.keras_fit.encoding import NotData, decoded, encoded
from runner.keras_fit.hooks import Batches


class TraceLog:
    """Notes each new trace of these steps, with what had changed in the model's layers by then.

    Attributes:
        entries: The step, the kind of batch and the changes, as JSON.
        arrays: Those that the changes name.
    """

    def __init__(self, attributes: Attributes, steps: Mapping[str, Batches | None]) -> None:
        self.entries: list[list[Any]] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._attributes = attributes
        self._steps = {name: batches for name, batches in steps.items() if batches}
        for name, batches in self._steps.items():
            batches.loop.before_trace = partial(self._note, name)

    def repeat(self, entries: list[list[Any]], arrays: Mapping[str, np.ndarray]) -> bool:
        """Make the traces of an earlier log, and return whether that could be done for all.

        The layers are left as they were for the last.
        """
        for name, saved, changes in entries:
            if (batches := self._steps.get(name)) and (spec := _spec_from(saved)) is not None:
                self._attributes.restore(changes, arrays)
                batches.loop.trace_for(spec, batches.data.source)
        return all(_spec_from(saved) is not None for _, saved, _ in entries)

    def _note(self, name: str, spec: Any) -> None:
        saved = None
        with contextlib.suppress(NotEncodableError):
            saved = encoded(tf.nest.map_structure(_text, spec), {}, strict=False)
        changes, arrays = self._attributes.saved(only_first=True)
        self.entries.append(
            [name, saved if repr(_spec_from(saved)) == repr(spec) else None, changes]
        )
        self.arrays |= arrays


def _text(part: tf.TypeSpec | None) -> str:
    return text_format.MessageToString(tf.__internal__.saved_model.encode_structure(part), True)


def _spec_from(saved: Any) -> Any:
    """None if it can't be made again, as for some containers of the user's own."""

    def part(text: str | None) -> tf.TypeSpec | None:
        proto = text and text_format.Parse(text, StructuredValue())
        return proto and tf.__internal__.saved_model.decode_proto(proto)

    with contextlib.suppress(NotData):
        return tf.nest.map_structure(part, decoded(saved, {}))
    return None
