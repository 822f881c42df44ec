"""A trained model with its preprocessing inside, and the manifest that describes it."""

import contextlib
import math
from dataclasses import dataclass
from importlib import metadata
from typing import TYPE_CHECKING, Any

from runner.data.dataset import Spec
from runner.data.tokens import tokenized
from runner.deploy.predictor import Manifest
from runner.errors import ConfigError
from runner.experiment.load import load_fitted, load_task, model_of
from runner.experiment.origin import stored_spec
from runner.runs.run import Run

if TYPE_CHECKING:
    import keras

    from runner.tasks.task import Task

MANIFEST_FORMAT = 1


@dataclass(frozen=True)
class InferenceModel:
    """A Keras model that takes raw inputs, and its manifest.

    The manifest's `inputs` and `outputs` are lists, in which a lone array has the name None. A
    model that continues sequences has a `window`: how many ids it was trained to look back on. One
    whose input is named `noise` `generates` examples. An output with a `shape` is about no target.
    """

    model: "keras.Model"
    manifest: Manifest


def of_run(run: Run, checkpoint: str | int = "best", *, packed: bool = False) -> InferenceModel:
    """Return the model of a run's checkpoint, adapters merged. See `of_task` for `packed`."""
    if run.is_fit:
        return _of_fit(run, run.checkpoint(checkpoint).step)
    spec, step = stored_spec(run), run.checkpoint(checkpoint).step
    task = load_task(run, step)
    from runner.nn import lora

    lora.merge(model_of(task, run))
    return of_task(task, spec, run, step, packed=packed)


def check_declared(manifest: Manifest) -> None:
    """Refuse a model that nothing but Keras knows how to call."""
    if not manifest["inputs"]:
        raise ConfigError(
            "This model doesn't declare one input and one output of a fixed size, or dictionaries "
            "of them. Export it as .keras, or use runner.load, and call it from Python."
        )


def _of_fit(run: Run, step: int) -> InferenceModel:
    """Nothing is known of what its outputs mean, so they stay numbers."""
    model, inputs, outputs = load_fitted(run, step), [], []
    graph = getattr(model, "_functional", None) or model  # A Sequential's has its tensors.
    with contextlib.suppress(ConfigError, TypeError):
        outputs = [_output(name, one, None) for name, one in _named(graph, "output", run).items()]
        inputs = _inputs(graph, run)
    return InferenceModel(model, _manifest(run, step, None, inputs, outputs))


def of_task(
    task: "Task", spec: Spec, run: Run, step: int, *, packed: bool = False
) -> InferenceModel:
    """Return the task's model, which shares its variables.

    With `packed`, a table's model takes matrices, not columns. For a wide table that is far quicker
    to build and save, so it is used wherever our own code feeds the model.
    """
    from runner.deploy.table_layers import on_columns, on_matrices
    from runner.tasks.sequence import Sequence
    from runner.tasks.supervised import Supervised

    model, encoding = model_of(task, run), spec.encoding
    inputs = _inputs(model, run)
    continues = isinstance(task, Sequence)
    generates = [tensor.name for tensor in model.inputs] == ["noise"] and not spec.inputs
    takes_data = [tuple(entry["shape"]) for entry in inputs] == [spec.input_shape]
    if generates or not (takes_data or continues):
        encoding = None
    elif encoding and encoding["kind"] == "table":
        model, inputs = (on_matrices if packed else on_columns)(model, encoding["columns"])
    outputs = _named(model, "output", run)
    spec = task.spec if isinstance(task, Supervised) else spec  # A model may add classes.
    # What another task's model returns is not about the data's targets, so it stays numbers.
    heads: dict[Any, Spec] = (
        (spec.heads or {None: spec}) if isinstance(task, Supervised | Sequence) else {}
    )
    described = [_output(name, tensor, heads.get(name)) for name, tensor in outputs.items()]
    manifest = _manifest(run, step, encoding, inputs, described)
    if tokenized(encoding):
        manifest["versions"]["tokenizers"] = metadata.version("tokenizers")
    for output in manifest["outputs"]:
        is_example = generates or output["name"] == "reconstruction"
        if is_example and output.get("shape") == list(spec.input_shape):
            output |= _as_examples(spec)
    manifest |= {"window": spec.input_shape[0] - 1} if continues else {}
    return InferenceModel(model, manifest | ({"generates": True} if generates else {}))


def _manifest(run: Run, step: int, encoding: Any, inputs: Any, outputs: Any) -> Manifest:
    import keras
    import tensorflow as tf

    return {
        "format": MANIFEST_FORMAT,
        "run_id": run.summary["run_id"],
        "step": step,
        "versions": {"keras": keras.__version__, "tensorflow": tf.__version__},
        "encoding": encoding,
        "inputs": inputs,
        "outputs": outputs,
    }


def _inputs(model: "keras.Model", run: Run) -> list[dict[str, Any]]:
    from runner.nn.lookups import ids_known

    named = _named(model, "input", run)
    return [
        {"name": name, "shape": list(tensor.shape[1:]), "dtype": tensor.dtype}
        | ({"ids": count} if count else {})
        for (name, tensor), count in zip(
            named.items(), ids_known(model, list(named.values())), strict=True
        )
    ]


def _as_examples(spec: Spec) -> dict[str, Any]:
    """How to show an output that is in the form of the data."""
    if spec.encoding and spec.encoding["kind"] == "table":
        return {"table": spec.encoding["columns"]}
    return {"black_and_white": spec.black_and_white} if spec.drawable else {}


def _named(model: "keras.Model", side: str, run: Run) -> dict[str | None, "keras.KerasTensor"]:
    tensors = getattr(model, side, None)
    if isinstance(tensors, list | tuple) and len(tensors) == 1:
        tensors = tensors[0]
    named = tensors if isinstance(tensors, dict) else {None: tensors}
    if not all(hasattr(tensor, "shape") for tensor in named.values()):
        raise ConfigError(
            f"The model of task={run.config['task']['kind']} doesn't declare one {side} or a "
            "dictionary of them. Build it as keras.Model(inputs, outputs), or use runner.load."
        )
    return named


def _output(name: str | None, tensor: "keras.KerasTensor", head: Spec | None) -> dict[str, Any]:
    targets = (head.encoding or {}).get("targets", []) if head else []
    output = {
        "name": name,
        "size": head.outputs if head and not head.positions else math.prod(tensor.shape[1:]),
        "predicts": head.predicts if head else "numbers",
        "classes": head.classes if head else None,
        "columns": [target["name"] for target in targets],
    }
    if not head:
        return output | {"shape": list(tensor.shape[1:]), "dtype": tensor.dtype}
    return output | ({"positions": list(head.positions)} if head.positions else {})
