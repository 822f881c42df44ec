"""Runs a trained model in batches, and returns its answers as labelled columns.

A *manifest* is the JSON that travels with a model and says what it takes and returns.
"""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from runner.data.tokens import rows_of, tokenized
from runner.deploy.decoding import decode
from runner.deploy.generation import SequenceGenerator

Manifest = dict[str, Any]
# An array with a row for each example, or a dictionary of them.
Arrays = Any
Call = Callable[[Arrays], Arrays]

MANIFEST_FILE = "runner.json"
_VALUES_PER_BATCH, _LOGITS_PER_BATCH = 2**20, 2**22
_TEXTS_PER_BATCH = 32


def open_model(path: Path) -> Call:
    """Load a `.keras` file or a SavedModel, as a function of tensors."""
    if path.is_dir():
        import tensorflow as tf

        loaded = tf.saved_model.load(str(path))
        return lambda inputs: loaded.serve(inputs)  # Its variables live as long as `loaded` does.
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    import keras

    # A recurrent layer says this of any mask, even one that it uses. It changes no result.
    warnings.filterwarnings("ignore", r"Layer .* \(of type (LSTM|GRU)\) was passed an input with")
    return for_inference(keras.saving.load_model(path))


def for_inference(model: Any) -> Call:
    """Return a function that calls `model` with `training=False`, so that nothing is augmented."""
    return lambda inputs: model(inputs, training=False)


def input_kind(manifest: Manifest) -> str:
    """Return what the model takes: `table`, `text`, `images` or `arrays`."""
    return manifest["encoding"]["kind"] if manifest["encoding"] else "arrays"


def takes_files(manifest: Manifest) -> bool:
    """Return whether MLflow takes image files, since the model has its own way to resize them."""
    return "fit" in (manifest["encoding"] or {})


def batch_size(manifest: Manifest) -> int:
    """Return how many examples to predict on at once, so that a batch takes a few megabytes."""
    outputs = max(output["size"] for output in manifest["outputs"])
    if window := manifest.get("window"):
        return int(np.clip(_LOGITS_PER_BATCH // (window * outputs), 1, 256))
    if tokenized(manifest["encoding"]):  # A hub model's activations dwarf its ids.
        return _TEXTS_PER_BATCH
    inputs = sum(int(np.prod([n or 1 for n in entry["shape"]])) for entry in manifest["inputs"])
    for column in (manifest["encoding"] or {}).get("columns", ()):  # Each of these is a feature.
        inputs += len(column.get("levels") or column.get("words") or ())
    return int(np.clip(_VALUES_PER_BATCH // max(inputs, outputs), 1, 4096))


def batches(inputs: Arrays, manifest: Manifest) -> Iterator[Arrays]:
    """Yield the inputs in batches. A classifier's lines of text become rows of ids."""
    if input_kind(manifest) == "text" and "window" not in manifest:
        inputs = rows_of(inputs, manifest["encoding"])
    size, named = batch_size(manifest), isinstance(inputs, dict)
    for start in range(0, len(next(iter(inputs.values())) if named else inputs), size):
        rows = slice(start, start + size)
        yield {name: array[rows] for name, array in inputs.items()} if named else inputs[rows]


def predict(
    call: Call,
    manifest: Manifest,
    batches: Iterable[Arrays],
    temperature: float = 0.0,
    seed: int = 0,
    keep_shapes: bool = False,
) -> dict[str, np.ndarray]:
    """Return the columns of the answer, with a row for each example, as `decode` makes them."""
    import tensorflow as tf

    if "window" in manifest:
        generator = SequenceGenerator(call, manifest, batch_size(manifest), temperature, seed)
        return generator.predict(batches)
    results = {o["name"]: [np.zeros((0, o["size"]), np.float32)] for o in manifest["outputs"]}
    for batch in batches:
        tensors = {e["name"]: tf.constant(_input(batch, e), e["dtype"]) for e in manifest["inputs"]}
        outputs = call(tensors.get(None, tensors))
        for name, parts in results.items():
            values = np.asarray(outputs if name is None else outputs[name], np.float32)
            parts.append(values.reshape(len(values), -1))
    joined = {name: np.concatenate(parts) for name, parts in results.items()}
    return decode(joined, manifest, keep_shapes)


def _input(batch: Arrays, entry: dict[str, Any]) -> np.ndarray:
    if "columns" in entry:
        batch = np.stack([batch[column] for column in entry["columns"]], axis=1)
    elif entry["name"] is not None:
        batch = batch[entry.get("column", entry["name"])]
    return np.asarray(batch, object if entry["dtype"] == "string" else entry["dtype"])
