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

from runner.keras_fit.attributes import Attributes, decoded, encoded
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
            if saved is not None and (batches := self._steps.get(name)):
                self._attributes.restore(changes, arrays)
                batches.loop.trace_for(self._spec_from(saved), batches.data.source)
        return all(saved is not None for _, saved, _ in entries)

    def _note(self, name: str, spec: Any) -> None:
        changes, arrays = self._attributes.saved(only_first=True)
        self.entries.append([name, self._saved(spec), changes])
        self.arrays |= arrays

    def _saved(self, spec: Any) -> Any:
        """JSON from which the spec can be made again, if there is any."""
        with contextlib.suppress(ValueError, TypeError, NotEncodableError):
            texts = tf.nest.map_structure(_text, spec)
            for saved in (encoded(texts, {}, strict=False), {"leaves": tf.nest.flatten(texts)}):
                if repr(self._spec_from(saved)) == repr(spec):
                    return saved
        return None

    def _spec_from(self, saved: Any) -> Any:
        """Containers of the user's own, such as named tuples, are those of the first batch."""
        if isinstance(saved, dict):
            texts = tf.nest.pack_sequence_as(self._steps["training"].loop.first, saved["leaves"])
        else:
            texts = decoded(saved, {})
        return tf.nest.map_structure(lambda text: text and _part(text), texts)


def _text(part: tf.TypeSpec | None) -> str:
    return text_format.MessageToString(tf.__internal__.saved_model.encode_structure(part), True)


def _part(text: str) -> tf.TypeSpec | None:
    return tf.__internal__.saved_model.decode_proto(text_format.Parse(text, StructuredValue()))
