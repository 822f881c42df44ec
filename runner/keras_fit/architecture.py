"""What a model is besides its weights: its Keras config, and its layers' vocabularies."""

import inspect
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.src.saving.serialization_lib import ObjectSharingScope

from runner.errors import ConfigError
from runner.keras_fit.function import FunctionModel
from runner.keras_fit.state import assign_weights
from runner.redaction import redact
from runner.store.files import write_text

_FOLDER, _CONFIG, _VARIABLES = "model", "config.json", "variables.npz"
_BUILD_IT = "Build the model, and call runner.load(run, model=built)."


def save(model: keras.Model, run_dir: Path) -> None:
    """Describe a built model in a run's folder, unless that has been done."""
    folder = run_dir / _FOLDER
    if (folder / _CONFIG).exists() or not model.built:
        return
    try:
        for place, layer in _with_assets(model, folder).items():
            place.mkdir(parents=True, exist_ok=True)
            layer.save_assets(str(place))
            variables: dict[str, Any] = {}
            layer.save_own_variables(variables)
            np.savez(place / _VARIABLES, allow_pickle=False, **variables)
        text = _described(model)
    except Exception as error:  # A layer's own code may raise anything, and training needs none.
        text = json.dumps({"error": _reason(error)})
    write_text(folder / _CONFIG, text)


def rebuilt(snapshot: Mapping[str, np.ndarray], run_dir: Path) -> keras.Model:
    """Return a new model that fits a checkpoint. Keras's safe mode runs no code from the folder."""
    try:
        config = json.loads((run_dir / _FOLDER / _CONFIG).read_bytes())
        if "error" in config:
            raise ValueError(config["error"])
        with ObjectSharingScope():
            model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        assign_weights(model, snapshot)
    except Exception as error:
        raise ConfigError(
            f"Keras can't rebuild the model of {run_dir.name}: {_reason(error)}. {_BUILD_IT}"
        ) from None
    return model


def restore(model: keras.Model, snapshot: Mapping[str, np.ndarray], run_dir: Path) -> None:
    """Give a built model a checkpoint's weights, and what its layers had been adapted to."""
    assign_weights(model, snapshot)
    for place, layer in _with_assets(model, run_dir / _FOLDER).items():
        try:
            with np.load(place / _VARIABLES, allow_pickle=False) as variables:
                layer.load_own_variables(dict(variables))
            layer.load_assets(str(place))
        except Exception as error:
            raise ConfigError(
                f"Can't give {layer.name} what {place} holds: {_reason(error)}. Build the model "
                "as it was when it was trained, or restore that folder from a copy."
            ) from None
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):  # It computes with copies of its weights.
            layer.finalize_state()
    model.make_predict_function(force=True)  # An old trace would hold those copies.


def _described(model: keras.Model) -> str:
    if isinstance(model, FunctionModel):
        weights = list(map(id, model.weights))
        parts = (part for part in model._parts if isinstance(part, keras.Model))
        whole = [part for part in parts if list(map(id, part.weights)) == weights]
        if not whole:
            raise ValueError("its step's state is not one Keras model, so pass that state as model")
        model = whole[0]
    for layer in model._flatten_layers():
        # Keras would write the defaults of a model's arguments, whatever they were.
        if isinstance(layer, keras.Model) and type(layer).get_config is keras.Model.get_config:
            parameters = inspect.signature(type(layer).__init__).parameters
            if parameters.keys() - {"self", "args", "kwargs", "name"}:
                raise ValueError(f"{type(layer).__name__} takes arguments, and has no get_config")
    with ObjectSharingScope(), warnings.catch_warnings(action="ignore"):
        text = json.dumps(keras.saving.serialize_keras_object(model))
    config = json.loads(text, object_hook=_to_store)
    if '"__lambda__"' in (text := json.dumps(config)):
        raise ValueError("it has a lambda, whose code isn't safe to load")
    return text


def _to_store(node: dict[str, Any]) -> dict[str, Any]:
    """Without how it was compiled, and without a secret that a layer was given."""
    node.pop("compile_config", None)
    return {k: redact(v, k) if isinstance(v, str) else v for k, v in node.items()}


def _with_assets(model: keras.Model, folder: Path) -> dict[Path, keras.Layer]:
    layers = (layer for layer in model._flatten_layers() if hasattr(layer, "save_assets"))
    return {folder / str(number): layer for number, layer in enumerate(layers)}


def _reason(error: BaseException) -> str:
    """Keras wraps the cause in the whole config of each layer around it."""
    while error.__context__ and not error.__suppress_context__:
        error = error.__context__
    return " ".join(str(error).split()).partition(". ")[0][:200].rstrip(".") or type(error).__name__
