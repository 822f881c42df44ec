"""Runs an exported model, and turns its outputs into labels and probabilities.

This file and the two that it imports are copied into each MLflow model as its loader, so they must
import nothing else of their package.
A *card* is the JSON that travels with a model and says what it takes and returns.
"""

import json
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .decoding import answers
from .writing import Writer, ids_of, padded

Card = dict[str, Any]
# An array with a row for each example, or a dictionary of them.
Arrays = Any
Call = Callable[[Arrays], Arrays]

CARD_FILE = "runner.json"
_VALUES_PER_BATCH, _LOGITS_PER_BATCH = 2**20, 2**22


def open_model(path: Path) -> Call:
    """A `.keras` file or a SavedModel, as a function of tensors."""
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
    """Keras's Random* layers augment unless they are told that this is not training."""
    return lambda inputs: model(inputs, training=False)


def batch_size(card: Card) -> int:
    if window := card.get("window"):
        return int(np.clip(_LOGITS_PER_BATCH // (window * card["outputs"][0]["size"]), 1, 256))
    values = sum(int(np.prod([n or 1 for n in entry["shape"]])) for entry in card["inputs"])
    values = max(values, *(output["size"] for output in card["outputs"]))
    return int(np.clip(_VALUES_PER_BATCH // values, 1, 4096))


def batches(inputs: Arrays, card: Card) -> Iterator[Arrays]:
    size, named = batch_size(card), isinstance(inputs, dict)
    for start in range(0, len(next(iter(inputs.values())) if named else inputs), size):
        rows = slice(start, start + size)
        yield {name: array[rows] for name, array in inputs.items()} if named else inputs[rows]


def takes_text(card: Card) -> bool:
    return bool(card["encoding"] and card["encoding"]["kind"] == "text")


def predict(
    call: Call,
    card: Card,
    parts: Iterator[Arrays],
    temperature: float = 0.0,
    seed: int = 0,
    whole: bool = False,
) -> dict[str, np.ndarray]:
    """The columns of the answer, with one row for each example. See `answers` for `whole`."""
    import tensorflow as tf

    if card["outputs"][0]["predicts"] == "tokens":
        return Writer(call, card, batch_size(card), temperature, seed).columns(parts)
    if takes_text(card):
        text = card["encoding"]
        parts = (padded(ids_of(lines, text), text["length"]) for lines in parts)
    found: dict[str | None, list[np.ndarray]] = {
        output["name"]: [np.zeros((0, output["size"]), np.float32)] for output in card["outputs"]
    }
    for part in parts:
        tensors = {e["name"]: tf.constant(_fed(part, e), e["dtype"]) for e in card["inputs"]}
        outputs = call(tensors.get(None, tensors))
        for name, so_far in found.items():
            values = np.asarray(outputs if name is None else outputs[name], np.float32)
            so_far.append(values.reshape(len(values), -1))
    return answers({name: np.concatenate(values) for name, values in found.items()}, card, whole)


def _fed(part: Arrays, entry: dict[str, Any]) -> np.ndarray:
    if "columns" in entry:
        part = np.stack([part[column] for column in entry["columns"]], axis=1)
    elif entry["name"] is not None:
        part = part[entry.get("column", entry["name"])]
    return np.asarray(part, object if entry["dtype"] == "string" else entry["dtype"])


class Predictor:
    """What MLflow calls, once it has checked the input against the signature."""

    def __init__(self, folder: Path) -> None:
        self._card = json.loads((folder / CARD_FILE).read_bytes())
        self._call = open_model(next(folder.glob("model*")))

    def predict(self, model_input: Any, params: Any = None) -> Any:
        import pandas as pd

        index, encoding = None, self._card["encoding"] or {}
        if encoding.get("kind") == "table":
            index = model_input.index
            model_input = {
                c["name"]: _column(model_input[c["name"]], c) for c in encoding["columns"]
            }
        elif takes_text(self._card):
            index, model_input = model_input.index, model_input.iloc[:, 0].fillna("").to_numpy()
        return pd.DataFrame(
            predict(self._call, self._card, batches(model_input, self._card)), index
        )


def _column(series: Any, fitted: dict[str, Any]) -> np.ndarray:
    import pandas as pd

    if fitted["type"] == "number":
        values = series.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isin(values, fitted["markers"]), np.nan, values)
    if fitted["type"] == "date":
        times = pd.to_datetime(series, utc=True, format="ISO8601")
        return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(na_value=np.nan)
    texts = ["" if pd.isna(value) else str(value).strip() for value in series]
    spellings = [] if fitted["match_case"] else [t for level in fitted["levels"] for t in level]
    known = {text.casefold(): text for text in spellings if len(text) > 1}
    return np.array([known.get(text.casefold(), text) for text in texts], object)


def _load_pyfunc(path: str) -> Predictor:
    return Predictor(Path(path))
