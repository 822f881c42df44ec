"""Writes a model in a format that loads without this package, and opens one again."""

import contextlib
import json
import logging
import os
import re
import shutil
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.data.table.names import identifiers
from runner.deploy import mlflow_files
from runner.deploy.inference import CARD_FORMAT, InferenceModel
from runner.deploy.standalone import CARD_FILE, Card
from runner.errors import ConfigError, listed
from runner.experiment.quiet import without_notices
from runner.store.files import PARTIAL, to_json, write_json

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)

# TensorFlow sets this folder aside for files that it doesn't read.
_CARD_PLACES = {"saved_model": f"assets.extra/{CARD_FILE}", "mlflow": f"data/{CARD_FILE}"}
_SAVED_MODEL = (
    r"(saved_model|fingerprint)\.pb|variables(/variables\.(index|data-\d+-of-\d+))?"
    rf"|assets(/[^/]+)?|assets\.extra(/{CARD_FILE})?"
)
# Every path in each kind of folder. Python adds __pycache__ when MLflow loads the model.
_WRITTEN = {
    "saved_model": _SAVED_MODEL,
    "mlflow": (
        r"MLmodel|(conda|python_env)\.yaml|requirements\.txt"
        r"|code(/runner_model_v\d+(\.py|/(__init__|decoding|writing)\.py)?)?"
        r"|code/(runner_model_v\d+/)?__pycache__(/.+)?"
        rf"|data(/{CARD_FILE}|/model\.keras|/model(/({_SAVED_MODEL}))?)?"
    ),
}


def check_destination(path: Path, kind: str) -> None:
    if (kind == "keras") != (path.suffix == ".keras"):
        fix = "ends in .keras" if kind == "keras" else "doesn't end in .keras, as it is a folder"
        raise ConfigError(f"--format {kind} needs an --output that {fix}.")
    if path.is_dir() and (others := _not_exported(path)):
        raise ConfigError(
            f"{path} is a folder with other files in it: {listed(others, 5)}. "
            "Move them, or choose a new --output."
        )
    if path.exists() and path.is_dir() == (kind == "keras"):
        raise ConfigError(f"{path} is in the way. Remove it, or choose another --output.")


def _not_exported(folder: Path) -> list[str]:
    """What replacing a folder would destroy, apart from an earlier export."""
    for kind, place in _CARD_PLACES.items():
        if (folder / place).is_file():
            names = (entry.relative_to(folder).as_posix() for entry in folder.rglob("*"))
            return sorted(name for name in names if not re.fullmatch(_WRITTEN[kind], name))
    return sorted(entry.name for entry in folder.iterdir())


def write(portable: InferenceModel, path: Path, kind: str) -> None:
    try:
        with _whole(path) as partial, without_notices():
            WRITERS[kind](portable, partial)
    except OSError as error:
        raise ConfigError(
            f"Can't write {path}: {error.strerror}. Choose another --output."
        ) from None


def holds_export(path: Path) -> bool:
    if path.is_dir():
        return any((path / place).is_file() for place in _CARD_PLACES.values())
    return path.is_file() and path.suffix == ".keras"


def read(path: Path) -> tuple[Card, Path]:
    """An export's card, and the `.keras` file or SavedModel in it. Needs no TensorFlow."""
    try:
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                card, model = json.loads(archive.read(CARD_FILE)), path
        elif (file := path / _CARD_PLACES["mlflow"]).is_file():
            card, model = json.loads(file.read_bytes()), next(file.parent.glob("model*"))
        else:
            card, model = json.loads((path / _CARD_PLACES["saved_model"]).read_bytes()), path
        version = card["format"]
    except Exception:  # A damaged archive raises many kinds.
        raise ConfigError(
            f"{path} is damaged, or was not written by `runner export`. Export the run again."
        ) from None
    if version != CARD_FORMAT:
        raise ConfigError(f"{path} has format {version}. Upgrade runner to read it.")
    return card, model


def _keras(portable: InferenceModel, path: Path) -> None:
    if foreign := _foreign_code(portable.model):
        log.warning(
            "The model uses your own code (%s), so this file loads only where that is imported. "
            "--format saved_model needs none of it.",
            listed(foreign),
        )
    try:
        portable.model.save(path)
    except (NotImplementedError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise ConfigError(
            f"Keras can't save this model. Use --format saved_model. It says: {reason}"
        ) from None
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(CARD_FILE, to_json(portable.card))


def _saved_model(portable: InferenceModel, path: Path) -> None:
    import keras
    import tensorflow as tf

    model, card = portable.model, portable.card
    names = identifiers([entry["name"] or "input" for entry in card["inputs"]])
    specs = {
        entry["name"]: tf.TensorSpec([None, *entry["shape"]], entry["dtype"], name)
        for entry, name in zip(card["inputs"], names, strict=True)
    }

    def serve(inputs: Any) -> Any:
        return model(inputs, training=False)

    def predict(inputs: Any) -> dict[str, tf.Tensor]:
        outputs = serve(inputs)
        answer: dict[str, tf.Tensor] = {}
        for output in card["outputs"]:
            name = output["name"]
            values, prefix = (outputs, "") if name is None else (outputs[name], f"{name}_")
            if name and "shape" in output:
                answer[name] = values
                continue
            answer |= {prefix + key: tensor for key, tensor in _decoded(values, output).items()}
        return answer

    archive = keras.export.ExportArchive()
    archive.track(model)
    for endpoint in (serve, predict):
        archive.add_endpoint(endpoint.__name__, endpoint, [specs.get(None, specs)])
    archive.write_out(str(path), verbose=False)
    write_json(path / _CARD_PLACES["saved_model"], card)


def _decoded(values: Any, output: dict[str, Any]) -> dict[str, Any]:
    import tensorflow as tf

    if output["predicts"] == "tokens":
        return {
            "prediction": 1 + tf.argmax(values[..., 1:], -1),
            "probabilities": tf.nn.softmax(values),
        }
    if output["classes"]:
        if output["predicts"] == "flags":
            values = tf.concat([tf.zeros_like(values), values], axis=1)
        labels = tf.gather(output["classes"], tf.argmax(values, axis=1))
        return {"prediction": labels, "probabilities": tf.nn.softmax(values)}
    if output["predicts"] == "flags":
        return {"prediction": tf.cast(values > 0, tf.int64), "probabilities": tf.sigmoid(values)}
    return {"prediction": tf.reshape(values, [-1]) if output["size"] == 1 else values}


def _mlflow(portable: InferenceModel, path: Path) -> None:
    """Around a `.keras` file where that will do, as it is much quicker to write."""
    data = (path / _CARD_PLACES["mlflow"]).parent
    write_json(data / CARD_FILE, portable.card)
    if _foreign_code(portable.model):
        _saved_model(portable, data / "model")
    else:
        _keras(portable, data / "model.keras")
    mlflow_files.write(path, portable.card)


WRITERS = {"keras": _keras, "saved_model": _saved_model, "mlflow": _mlflow}


def _foreign_code(model: "keras.Model") -> list[str]:
    """The classes and functions in a model that Keras alone couldn't rebuild."""
    import keras

    def search(node: Any) -> Iterator[str]:
        if isinstance(node, dict) and "class_name" in node:
            if node["class_name"] in ("__lambda__", "Lambda"):
                yield "a lambda"
            elif "module" in node and not str(node["module"]).startswith("keras"):
                yield str(
                    node["config"] if node["class_name"] == "function" else node["class_name"]
                )
        if isinstance(node, dict | list | tuple):
            for child in node.values() if isinstance(node, dict) else node:
                yield from search(child)

    try:
        with warnings.catch_warnings(action="ignore"):  # Of lambdas, which we name ourselves.
            return sorted(set(search(keras.saving.serialize_keras_object(model))))
    except (NotImplementedError, TypeError, ValueError):
        return ["a layer without get_config"]


@contextlib.contextmanager
def _whole(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder, which then takes the place of `path`."""
    staging = path.with_name(f".export.{os.getpid()}{PARTIAL}")
    try:
        staging.mkdir(parents=True, exist_ok=True)
        yield (new := staging / f"new{path.suffix}")
        if path.is_dir():
            path.rename(staging / "old")
        new.replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
