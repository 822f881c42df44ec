"""Turns a model's outputs into labelled columns."""

from typing import Any

import numpy as np


def decode(
    outputs: dict[str | None, np.ndarray], manifest: dict[str, Any], keep_shapes: bool = False
) -> dict[str, np.ndarray]:
    """Return the labels, probabilities and numbers that each output stands for.

    With `keep_shapes`, an output such as an image stays one array, and isn't a column per value.
    """
    columns: dict[str, np.ndarray] = {}
    for output in manifest["outputs"]:
        if "shape" in output:
            columns |= _untargeted(outputs[output["name"]], output, keep_shapes)
            continue
        prefix = "" if output["name"] is None else f"{output['name']}_"
        if "positions" in output:
            decoded = _by_position(outputs[output["name"]], output, keep_shapes)
        else:
            decoded = _decoded(outputs[output["name"]], output)
        columns |= {prefix + name: values for name, values in decoded.items()}
    return columns


def _decoded(values: np.ndarray, output: dict[str, Any]) -> dict[str, np.ndarray]:
    from scipy.special import expit, softmax

    multi_label = output["predicts"] == "flags"
    if classes := output["classes"]:
        probabilities = expit(np.hstack([-values, values])) if multi_label else softmax(values, 1)
        each = {f"probability_{name}": probabilities[:, i] for i, name in enumerate(classes)}
        return {"prediction": np.array(classes)[probabilities.argmax(axis=1)], **each}
    names = [f"_{name}" for name in output["columns"] or range(output["size"])]
    names = names if len(names) > 1 else [""]
    if multi_label:
        yes = {f"prediction{n}": (values[:, i] > 0).astype(np.int64) for i, n in enumerate(names)}
        return yes | {f"probability{name}": expit(values[:, i]) for i, name in enumerate(names)}
    return {f"prediction{name}": values[:, i] for i, name in enumerate(names)}


def _by_position(
    logits: np.ndarray, output: dict[str, Any], keep_shapes: bool
) -> dict[str, np.ndarray]:
    """The likeliest class of each pixel or token."""
    classes = np.array(output["classes"])
    labels = classes[logits.reshape(-1, output["size"] // len(classes), len(classes)).argmax(-1)]
    if keep_shapes:
        return {"prediction": labels.reshape(-1, *output["positions"])}
    return {f"prediction_{i}": column for i, column in enumerate(labels.T)}


def _untargeted(
    values: np.ndarray, output: dict[str, Any], keep_shapes: bool
) -> dict[str, np.ndarray]:
    """What is not about any target, such as an embedding or a generated example."""
    name = output["name"] or "prediction"
    values = values.astype(np.int64) if "int" in output["dtype"] else values
    if "table" in output:
        prefix = f"{name}_" if output["name"] else ""
        return {prefix + key: cells for key, cells in _table(values, output["table"]).items()}
    if keep_shapes:
        return {name: values.reshape(-1, *output["shape"])}
    return {name if output["size"] == 1 else f"{name}_{i}": v for i, v in enumerate(values.T)}


def _table(features: np.ndarray, fits: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """The nearest cells to a table's features, as runner/data/table/features.py lays them out."""
    quantities = [fitted for fitted in fits if fitted["type"] != "category"]
    flags, columns = iter(features.T[len(quantities) :]), {}
    for values, fitted in zip(features.T.astype(np.float64), quantities, strict=False):
        values = values * fitted["scale"] + fitted["mean"]
        values = np.round(values) if fitted["whole"] else values
        values = np.where(next(flags) > 0.5, np.nan, values) if fitted["flag"] else values
        if fitted["type"] == "date":
            values = np.char.replace(values.astype("datetime64[s]").astype(str), "NaT", "")
        columns[fitted["name"]] = values
    start = sum(1 + fitted["flag"] + 2 * len(fitted["periods"]) for fitted in quantities)
    for fitted in (fitted for fitted in fits if fitted["type"] == "category"):
        levels = np.array([level[0] for level in fitted["levels"]])
        hot = features[:, start : start + len(levels)] + fitted["shares"]
        columns[fitted["name"]], start = levels[hot.argmax(axis=1)], start + len(levels)
    return {fitted["name"]: columns[fitted["name"]] for fitted in fits}
