"""Packages a saved model as an MLflow model: a `python_function` with a loader, without pickle.

Importing MLflow takes seconds, so a run only saves its model to `PENDING`. The uploading process
has MLflow loaded, and calls `finish`.
"""

import ast
import hashlib
import json
import re
import shutil
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from runner.deploy.decoding import decode
from runner.deploy.predictor import MANIFEST_FILE, Manifest, input_kind, takes_files
from runner.store.files import write_text

if TYPE_CHECKING:
    from mlflow.types import Schema

# In a run's folder. Hidden folders aren't uploaded.
MODEL, PENDING = "artifacts/model", "artifacts/.model"

_SOURCE = Path(__file__).parent.parent
_LIBRARIES = ("mlflow", "numpy", "pandas", "pillow", "pyarrow", "scipy")
_TYPES = {"U": "string", "b": "boolean", "i": "long", "f": "float"}


def finish(run_dir: Path) -> None:
    """Package the model that a run has left pending, if there is one."""
    if not (pending := run_dir / PENDING).is_dir():
        return
    if not (run_dir / MODEL).exists():
        with tempfile.TemporaryDirectory(prefix=".", dir=pending.parent) as staging:
            package(pending, Path(staging, "model"))
            Path(staging, "model").rename(run_dir / MODEL)
    shutil.rmtree(pending)


def package(saved: Path, path: Path) -> None:
    """Write an MLflow model to `path`, from a folder that holds a model and its manifest."""
    import mlflow.pyfunc

    manifest = json.loads((saved / MANIFEST_FILE).read_bytes())
    loader = "deploy.table_serving" if input_kind(manifest) == "table" else "deploy.serving"
    versions = {name: metadata.version(name) for name in _LIBRARIES} | manifest["versions"]
    model = mlflow.models.Model()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # That would be the user's data.
        code = _copy_code(loader, Path(scratch))
        mlflow.pyfunc.save_model(
            path,
            loader_module=f"{code.name}.{loader}",
            data_path=saved / MANIFEST_FILE,
            code_paths=[str(code)],
            mlflow_model=model,
            signature=mlflow.models.ModelSignature(_inputs(manifest), _outputs(manifest)),
            pip_requirements=[f"{name}=={version}" for name, version in versions.items()],
            metadata={"runner.run_id": manifest["run_id"], "runner.step": manifest["step"]},
            uv_project_path=scratch,  # Or MLflow would copy in the user's lock file.
        )
    # Given the whole folder, MLflow would put it a level below data/.
    shutil.copytree(saved, path / "data", dirs_exist_ok=True)
    model.model_size_bytes = sum(file.stat().st_size for file in saved.rglob("*") if file.is_file())
    model.save(path / "MLmodel")


def _copy_code(module: str, folder: Path) -> Path:
    """Copy a module of runner, and those that it imports, into a new package. Returns its path.

    The package is named by its content, since one process may load models of several versions.
    """
    sources: dict[Path, str] = {}
    wanted = [module]
    while wanted:
        file = Path(*wanted.pop().split(".")).with_suffix(".py")
        if file not in sources and (_SOURCE / file).is_file():
            sources[file] = (_SOURCE / file).read_text("utf-8")
            for node in ast.walk(ast.parse(sources[file])):
                if isinstance(node, ast.ImportFrom):
                    names = [f"{node.module}", *(f"{node.module}.{n.name}" for n in node.names)]
                    wanted += [n.removeprefix("runner.") for n in names if n.startswith("runner.")]
    digest = hashlib.sha256("".join(sources.values()).encode()).hexdigest()
    root = folder / f"runner_model_{digest[:8]}"
    for file, source in sources.items():
        write_text(root / file, re.sub(r"(?m)^( *from )runner\b", rf"\1{root.name}", source))
        for parent in file.parents:
            (root / parent / "__init__.py").touch()
    return root


def _inputs(manifest: Manifest) -> "Schema":
    from mlflow.types.schema import AnyType, ColSpec, Schema, TensorSpec

    from runner.deploy.table_serving import spellings_by_value

    if input_kind(manifest) == "text":
        return Schema([ColSpec("string")])  # Unnamed, so that a plain list will do.
    if takes_files(manifest):
        return Schema([ColSpec("binary")])
    specs: list[ColSpec | TensorSpec] = []
    if input_kind(manifest) == "table":
        # The type that pandas gives a column depends on the rows at hand, and MLflow converts
        # almost none. Only codes such as 007 and 7 need one, so that MLflow keeps them as text.
        for column in manifest["encoding"]["columns"]:
            alike = spellings_by_value(column).items()
            is_text = any(value is not None and len(codes) > 1 for value, codes in alike)
            specs.append(ColSpec("string" if is_text else AnyType(), column["name"]))
        return Schema(specs)
    for entry in manifest["inputs"]:
        shape = [-1 if "window" in manifest else size or -1 for size in entry["shape"]]
        specs.append(TensorSpec(np.dtype(entry["dtype"]), [-1, *shape], entry["name"]))
    return Schema(specs)


def _outputs(manifest: Manifest) -> "Schema":
    from mlflow.types.schema import ColSpec, Schema

    if "window" in manifest:
        kind = "string" if input_kind(manifest) == "text" else "long"
        return Schema([ColSpec(kind, "prediction"), ColSpec("float", "perplexity")])
    blank = {o["name"]: np.zeros((1, o["size"]), np.float32) for o in manifest["outputs"]}
    return Schema([ColSpec(_TYPES[v.dtype.kind], k) for k, v in decode(blank, manifest).items()])
