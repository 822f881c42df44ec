"""The files that make a folder an MLflow model.

They are written here because importing MLflow would add more than a second to every run. The
format is the documented one for a `python_function` with a loader module, which needs no pickle.
"""

import json
import platform
import re
import uuid
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from runner.deploy import decoding, standalone, writing
from runner.deploy.standalone import Card
from runner.store.files import write_text

# Python keeps one module of a name, so models that need different loaders must name them apart.
_LOADER = "runner_model_v2"
_TYPES = {"U": "string", "b": "boolean", "i": "long", "f": "float"}


def write(folder: Path, card: Card) -> None:
    """The model and its card must be in `folder`/data."""
    import keras
    import tensorflow as tf

    python = platform.python_version()
    versions = {name: metadata.version(name) for name in ("mlflow", "numpy", "pandas")}
    versions |= {"keras": keras.__version__, "tensorflow": tf.__version__}
    requirements = [f"{name}=={version}" for name, version in versions.items()]
    documents = {
        "MLmodel": {
            "flavors": {
                "python_function": {
                    "loader_module": _LOADER,
                    "code": "code",
                    "data": "data",
                    "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
                    "python_version": python,
                }
            },
            "signature": {
                "inputs": json.dumps(_inputs(card)),
                "outputs": json.dumps(_outputs(card)),
            },
            "metadata": {"runner.run_id": card["run_id"], "runner.step": card["step"]},
            "mlflow_version": versions["mlflow"],
            "model_uuid": uuid.uuid4().hex,
            "utc_time_created": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}",
        },
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
        "conda.yaml": {
            "name": "mlflow-env",
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": requirements}],
        },
    }
    for name, document in documents.items():
        write_text(folder / name, yaml.safe_dump(document))
    write_text(folder / "requirements.txt", "\n".join(requirements) + "\n")
    for name, module in {"__init__": standalone, "decoding": decoding, "writing": writing}.items():
        source = Path(str(module.__file__)).read_text("utf-8")
        write_text(folder / "code" / _LOADER / f"{name}.py", source)


def _inputs(card: Card) -> list[dict[str, Any]]:
    if (encoding := card["encoding"]) and encoding["kind"] == "table":
        return [_column(fitted["name"], _column_type(fitted)) for fitted in encoding["columns"]]
    if standalone.takes_text(card):
        return [{"type": "string", "required": True}]  # Unnamed, so that a plain list will do.
    return [
        {
            **({} if entry["name"] is None else {"name": entry["name"]}),
            "type": "tensor",
            "tensor-spec": {
                "dtype": entry["dtype"],
                "shape": [-1, *(-1 if "window" in card else n or -1 for n in entry["shape"])],
            },
        }
        for entry in card["inputs"]
    ]


def _column_type(fitted: dict[str, Any]) -> str:
    """As pandas would read the training file, since MLflow won't take a long for a double."""
    if fitted["type"] != "category":
        return "string" if fitted["type"] == "date" else "long" if fitted["whole"] else "double"
    texts = [text for level in fitted["levels"] for text in level]
    if all(text.lower() in ("true", "false") for text in texts) and not fitted["match_case"]:
        return "boolean"
    return "long" if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in texts) else "string"


def _outputs(card: Card) -> list[dict[str, Any]]:
    if card["outputs"][0]["predicts"] == "tokens":
        kind = "string" if standalone.takes_text(card) else "long"
        return [_column("prediction", kind), _column("perplexity", "float")]
    blank = {
        output["name"]: np.zeros((1, output["size"]), np.float32) for output in card["outputs"]
    }
    columns = decoding.answers(blank, card)
    return [_column(name, _TYPES[values.dtype.kind]) for name, values in columns.items()]


def _column(name: str, kind: str) -> dict[str, Any]:
    return {"type": kind, "name": name, "required": True}
