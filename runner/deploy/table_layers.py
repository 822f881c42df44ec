"""A table's features as stock Keras layers, so that an exported model takes raw columns.

The result equals that of runner/data/table/features.py, which training uses.
"""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from runner.data.table.features import UNSEEN, Fitted
from runner.data.table.names import identifiers


def on_columns(model: keras.Model, figures: Sequence[Fitted]) -> keras.Model:
    """`model`, taking a dictionary of columns under their `identifiers`."""

    def declared(names: Sequence[str]) -> list[keras.KerasTensor]:
        dtypes = ["string" if fitted["type"] == "category" else "float64" for fitted in figures]
        return [keras.Input((), dtype=d, name=name) for name, d in zip(names, dtypes, strict=True)]

    columns = declared([f"column_{i}" for i in range(len(figures))])
    pairs = list(zip(columns, figures, strict=True))
    quantities = [pair for pair in pairs if pair[1]["type"] != "category"]
    parts = _quantities(*zip(*quantities, strict=True)) if quantities else []
    parts += [_category(*pair) for pair in pairs if pair[1]["type"] == "category"]
    features = ops.concatenate([ops.cast(part, "float32") for part in parts], axis=1)
    # Nested, under a name that is no identifier, since a column may be called `model` or `sum`.
    inner = keras.Model(columns, model(features), name="table.model")
    names = identifiers([fitted["name"] for fitted in figures])
    inputs = declared(names)
    return keras.Model(dict(zip(names, inputs, strict=True)), inner(inputs), name="table")


def _quantities(
    columns: Sequence[keras.KerasTensor], figures: Sequence[Fitted]
) -> list[keras.KerasTensor]:
    """In float64, which times and large numbers need until their mean is taken off."""
    fill, mean, scale = (np.array([f[key] for f in figures]) for key in ("fill", "mean", "scale"))
    raw = ops.stack(list(columns), axis=1)
    gaps = ops.isnan(raw)
    markers = sorted({marker for fitted in figures for marker in fitted["markers"]})
    for marker in markers:
        gaps = ops.logical_or(gaps, ops.equal(raw, np.full(len(figures), marker)))
    filled = ops.where(gaps, fill, raw)
    parts = [ops.divide(ops.subtract(filled, mean), scale)]
    if flagged := [i for i, fitted in enumerate(figures) if fitted["flag"]]:
        parts.append(ops.take(ops.cast(gaps, "float32"), np.array(flagged), axis=1))
    if cycles := [(i, period) for i, f in enumerate(figures) for period in f["periods"]]:
        places, periods = map(np.array, zip(*cycles, strict=True))
        angles = ops.multiply(ops.take(filled, places, axis=1), 2 * np.pi / periods)
        parts += [ops.sin(angles), ops.cos(angles)]
    return parts


def _category(column: keras.KerasTensor, fitted: Fitted) -> keras.KerasTensor:
    spellings = {text: i for i, level in enumerate(fitted["levels"]) for text in level}
    found = keras.layers.StringLookup(vocabulary=list(spellings), oov_token=UNSEEN)(column)
    # The lookup gives 0 for a text that it lacks, and level −1 is a row of zeros.
    level = ops.take(np.array([-1, *spellings.values()], np.int32), found, axis=0)
    hot = ops.one_hot(level, len(fitted["levels"]), dtype="float32")
    seen = ops.sum(hot, axis=1, keepdims=True)
    return ops.subtract(hot, ops.multiply(seen, np.array(fitted["shares"], np.float32)))
