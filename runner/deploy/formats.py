"""Writes a model in a format that loads without this package, and opens one again."""

import json
import logging
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.data.table.names import identifiers
from runner.data.tokens import padding, tokenized
from runner.deploy import mlflow_model
from runner.deploy.inference import MANIFEST_FORMAT, InferenceModel, check_declared
from runner.deploy.predictor import MANIFEST_FILE, Manifest
from runner.errors import ConfigError, listed
from runner.experiment.quiet import without_notices
from runner.store.files import PARTIAL, to_json, write_json

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)

# TensorFlow sets this folder aside for files that it doesn't read.
_MANIFEST_PATHS = {
    "saved_model": f"assets.extra/{MANIFEST_FILE}",
    "mlflow": f"data/{MANIFEST_FILE}",
}
_SAVED_MODEL = (
    r"(saved_model|fingerprint)\.pb|variables(/variables\.(index|data-\d+-of-\d+))?"
    rf"|assets(/[^/]+)?|assets\.extra(/{MANIFEST_FILE})?"
)
# Every path in each kind of folder. Python adds __pycache__ when MLflow loads the model.
_WRITTEN = {
    "saved_model": _SAVED_MODEL,
    "mlflow": (
        r"MLmodel|(conda|python_env)\.yaml|requirements\.txt"
        r"|code(/runner_model_\w+(\.py|/.+)?|/__pycache__(/.+)?)?"
        rf"|data(/{MANIFEST_FILE}|/model\.keras|/model(/({_SAVED_MODEL}))?)?"
    ),
}


def check_destination(path: Path, kind: str) -> None:
    """Refuse a path that doesn't suit the format, or where an export would destroy other files."""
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
    for kind, place in _MANIFEST_PATHS.items():
        if (folder / place).is_file():
            names = (entry.relative_to(folder).as_posix() for entry in folder.rglob("*"))
            return sorted(name for name in names if not re.fullmatch(_WRITTEN[kind], name))
    return sorted(entry.name for entry in folder.iterdir())


def write(trained: InferenceModel, path: Path, kind: str) -> None:
    """Write a model in the format `kind`. It takes the place of `path` once it is whole."""
    if kind != "keras":
        check_declared(trained.manifest)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, ".", path.parent) as staging, without_notices():
            _WRITERS[kind](trained, new := Path(staging, f"new{path.suffix}"))
            if path.is_dir():
                path.rename(Path(staging, "old"))
            new.replace(path)
    except OSError as error:
        raise ConfigError(f"Can't write {path}: {error.strerror}. Choose another place.") from None


def holds_export(path: Path) -> bool:
    """Return whether `path` is an exported model, in any format."""
    if path.is_dir():
        return any((path / place).is_file() for place in _MANIFEST_PATHS.values())
    return path.is_file() and path.suffix == ".keras"


def read(path: Path) -> tuple[Manifest, Path]:
    """Return an export's manifest, and the `.keras` file or SavedModel in it."""
    try:
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                manifest, model = json.loads(archive.read(MANIFEST_FILE)), path
        elif (file := path / _MANIFEST_PATHS["mlflow"]).is_file():
            manifest, model = json.loads(file.read_bytes()), next(file.parent.glob("model*"))
        else:
            manifest, model = json.loads((path / _MANIFEST_PATHS["saved_model"]).read_bytes()), path
        version = manifest["format"]
    except Exception:  # A damaged archive raises many kinds.
        raise ConfigError(
            f"{path} is damaged, or was not written by `runner export`. Export the run again."
        ) from None
    if version != MANIFEST_FORMAT:
        raise ConfigError(f"{path} has format {version}. Upgrade runner to read it.")
    return manifest, model


def _keras(trained: InferenceModel, path: Path) -> None:
    if tokenized(trained.manifest["encoding"]):
        raise ConfigError(
            "A .keras file of this model would not load without this package and KerasHub. Give "
            "--output a folder, for --format saved_model or mlflow."
        )
    if custom := _custom_objects(trained.model):
        log.warning(
            "The model uses your own code (%s), so this file loads only where that is imported. "
            "--format saved_model needs none of it.",
            listed(custom),
        )
    try:
        trained.model.save(path)
    except (NotImplementedError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise ConfigError(
            f"Keras can't save this model. Use --format saved_model. It says: {reason}"
        ) from None
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(MANIFEST_FILE, to_json(trained.manifest))


def _saved_model(trained: InferenceModel, path: Path, with_text: bool = True) -> None:
    import keras
    import tensorflow as tf

    from runner.deploy.word_pieces import WordPieces, word_piece_in

    model, manifest = trained.model, trained.manifest
    names = identifiers([entry["name"] or "input" for entry in manifest["inputs"]])
    specs = {
        entry["name"]: tf.TensorSpec([None, *entry["shape"]], entry["dtype"], name)
        for entry, name in zip(manifest["inputs"], names, strict=True)
    }

    def serve(inputs: Any) -> Any:
        return model(inputs, training=False)

    def predict(inputs: Any) -> dict[str, tf.Tensor]:
        outputs = serve(inputs)
        answer: dict[str, tf.Tensor] = {}
        for output in manifest["outputs"]:
            name = output["name"]
            values, prefix = (outputs, "") if name is None else (outputs[name], f"{name}_")
            if name and "shape" in output:
                answer[name] = values
                continue
            decoded = _decoded(values, output, padding(manifest["encoding"]) + 1)
            answer |= {prefix + key: tensor for key, tensor in decoded.items()}
        return answer

    archive = keras.export.ExportArchive()
    archive.track(model)
    for endpoint in (serve, predict):
        archive.add_endpoint(endpoint.__name__, endpoint, [specs.get(None, specs)])
    if with_text and (text := word_piece_in(manifest["encoding"])):
        archive.track(ids_of := WordPieces(text))
        key = next(entry["name"] for entry in manifest["inputs"] if entry["dtype"] == "int32")
        raw = specs | {key: tf.TensorSpec([None], tf.string, specs[key].name)}

        def predict_text(inputs: Any) -> dict[str, tf.Tensor]:
            return predict({**inputs, key: ids_of(inputs[key])} if key else ids_of(inputs))

        archive.add_endpoint("predict_text", predict_text, [raw.get(None, raw)])
    archive.write_out(str(path), verbose=False)
    write_json(path / _MANIFEST_PATHS["saved_model"], manifest)


def _decoded(values: Any, output: dict[str, Any], lowest_id: int) -> dict[str, Any]:
    import tensorflow as tf

    if output["predicts"] == "tokens":
        return {
            "prediction": lowest_id + tf.argmax(values[..., lowest_id:], -1),
            "probabilities": tf.nn.softmax(values),
        }
    if output["classes"]:
        if output["predicts"] == "flags":
            values = tf.concat([tf.zeros_like(values), values], axis=1)
        labels = tf.gather(output["classes"], tf.argmax(values, axis=-1))
        return {"prediction": labels, "probabilities": tf.nn.softmax(values)}
    if output["predicts"] == "flags":
        return {"prediction": tf.cast(values > 0, tf.int64), "probabilities": tf.sigmoid(values)}
    return {"prediction": tf.reshape(values, [-1]) if output["size"] == 1 else values}


def _mlflow_data(trained: InferenceModel, path: Path) -> None:
    """A `.keras` file where that will do, as it is much quicker to write than a SavedModel."""
    write_json(path / MANIFEST_FILE, trained.manifest)
    if _custom_objects(trained.model):
        _saved_model(trained, path / "model", with_text=False)
    else:
        _keras(trained, path / "model.keras")


def _mlflow(trained: InferenceModel, path: Path) -> None:
    _mlflow_data(trained, data := path.with_name("data"))
    mlflow_model.package(data, path)


_WRITERS = {
    "keras": _keras,
    "saved_model": _saved_model,
    "mlflow": _mlflow,
    "mlflow_data": _mlflow_data,
}


def _custom_objects(model: "keras.Model") -> list[str]:
    """The classes and functions in a model that Keras alone couldn't rebuild."""
    import keras

    def search(node: Any) -> Iterator[str]:
        if isinstance(node, dict) and "class_name" in node:
            if node["class_name"] in ("__lambda__", "Lambda"):
                yield "a lambda"
            elif "module" in node and str(node["module"]).partition(".")[0] != "keras":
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
