"""A table's features as stock Keras layers, so that an exported model takes raw columns.

The result equals that of runner/data/table/features.py, which training uses.
"""

import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from runner.data.table.features import UNSEEN, Fitted
from runner.data.table.names import category_key, identifiers

_DTYPES = {"quantities": "float64", "categories": "string", "texts": "string"}
_GROUPS = {"category": "categories", "text": "texts"}

# A model, and what its manifest says of each input.
Wrapped = tuple[keras.Model, list[dict[str, Any]]]


def on_matrices(model: keras.Model, fits: Sequence[Fitted]) -> Wrapped:
    """Wrap `model` to take a matrix each of the numbers and dates, categories, texts and ids."""
    groups: dict[str, list[Fitted]] = {}
    for fitted in (fitted for fitted in fits if "tokenizer" not in fitted):
        groups.setdefault(_GROUPS.get(fitted["type"], "quantities"), []).append(fitted)
    entries = [
        _entry(name, [len(group)], _DTYPES[name], columns=[fitted["name"] for fitted in group])
        for name, group in groups.items()
    ]
    for fitted in (fitted for fitted in fits if "tokenizer" in fitted):
        entries.append(_entry("ids", [fitted["length"]], "int32", column=fitted["name"]))
    inputs = _inputs(entries)
    parts = (
        _quantities(inputs["quantities"], groups["quantities"]) if "quantities" in groups else []
    )
    for i, fitted in enumerate(groups.get("categories", ())):
        parts.append(_category(inputs["categories"][:, i], fitted))
    for i, fitted in enumerate(groups.get("texts", ())):
        parts.append(_words(inputs["texts"][:, i], fitted))
    parts += [inputs["ids"]] if "ids" in inputs else []
    features = ops.concatenate([ops.cast(part, "float32") for part in parts], axis=1)
    # No column's identifier has a dot in it, so this name can't clash with one.
    return keras.Model(inputs, model(features), name="table.model"), entries


def on_columns(model: keras.Model, fits: Sequence[Fitted]) -> Wrapped:
    """Wrap `model` to take a dictionary of columns. Keras needs milliseconds for each input."""
    inner, matrices = on_matrices(model, fits)
    columns = [fitted["name"] for fitted in fits]
    owners = {c: m for m in matrices for c in m.get("columns") or [m["column"]]}
    # Keras names the operations below `stack` and `stack_1`, and an input may not share a name.
    names = [re.sub(r"^(?=stack(_\d+)?$)", "column_", name) for name in identifiers(columns)]
    entries = []
    for name, column in zip(names, columns, strict=True):
        shape = [] if "columns" in owners[column] else owners[column]["shape"]
        entries.append(_entry(name, shape, owners[column]["dtype"], column=column))
    inputs = _inputs(entries)
    of = dict(zip(columns, inputs.values(), strict=True))
    stacked = {
        m["name"]: ops.stack([of[c] for c in m["columns"]], 1)
        if "columns" in m
        else of[m["column"]]
        for m in matrices
    }
    return keras.Model(inputs, inner(stacked), name="table"), entries


def _entry(name: str, shape: list[int], dtype: str, **source: Any) -> dict[str, Any]:
    return {"name": name, "shape": shape, "dtype": dtype, **source}


def _inputs(entries: list[dict[str, Any]]) -> dict[str, keras.KerasTensor]:
    return {e["name"]: keras.Input(e["shape"], dtype=e["dtype"], name=e["name"]) for e in entries}


def _quantities(raw: keras.KerasTensor, fits: Sequence[Fitted]) -> list[keras.KerasTensor]:
    """In float64, which times and large numbers need until their mean is taken off."""
    fill, mean, scale = (np.array([f[key] for f in fits]) for key in ("fill", "mean", "scale"))
    gaps = ops.isnan(raw)
    markers = sorted({marker for fitted in fits for marker in fitted["markers"]})
    for marker in markers:
        gaps = ops.logical_or(gaps, ops.equal(raw, np.full(len(fits), marker)))
    filled = ops.where(gaps, fill, raw)
    parts = [ops.divide(ops.subtract(filled, mean), scale)]
    if flagged := [i for i, fitted in enumerate(fits) if fitted["flag"]]:
        parts.append(ops.take(ops.cast(gaps, "float32"), np.array(flagged), axis=1))
    if cycles := [(i, period) for i, f in enumerate(fits) for period in f["periods"]]:
        places, periods = map(np.array, zip(*cycles, strict=True))
        angles = ops.multiply(ops.take(filled, places, axis=1), 2 * np.pi / periods)
        parts += [ops.sin(angles), ops.cos(angles)]
    return parts


def _words(column: keras.KerasTensor, fitted: Fitted) -> keras.KerasTensor:
    spellings = {word: [i] for i, word in enumerate(fitted["words"])} | fitted.get("spellings", {})
    found = keras.layers.TextVectorization(output_mode="multi_hot", vocabulary=list(spellings))
    # The layer's first feature is for unknown words.
    pairs = [(word, i) for i, words in enumerate(spellings.values(), 1) for word in words]
    words, places = np.array(pairs, np.int32).T
    hits = ops.take(ops.transpose(ops.cast(found(column), "float32")), places, axis=0)
    known = ops.transpose(ops.segment_max(hits, words, len(fitted["words"])))
    return ops.normalize(ops.multiply(known, np.array(fitted["weights"], np.float32)))


def _category(column: keras.KerasTensor, fitted: Fitted) -> keras.KerasTensor:
    spellings = {text: i for i, level in enumerate(fitted["levels"]) for text in level}
    # No stock layer folds the case of Unicode text, so the usual cases are listed.
    for text, i in list(spellings.items()):
        key = category_key(text, fitted["match_case"])
        for other in (text.lower(), text.upper(), text.title(), text.capitalize()):
            if category_key(other, fitted["match_case"]) == key:
                spellings.setdefault(other, i)
    found = keras.layers.StringLookup(vocabulary=list(spellings), oov_token=UNSEEN)(column)
    # The lookup gives 0 for a text that it lacks, and level −1 is a row of zeros.
    level = ops.take(np.array([-1, *spellings.values()], np.int32), found, axis=0)
    hot = ops.one_hot(level, len(fitted["levels"]), dtype="float32")
    seen = ops.sum(hot, axis=1, keepdims=True)
    return ops.subtract(hot, ops.multiply(seen, np.array(fitted["shares"], np.float32)))
