"""Predictions for new data, from a run or from an exported model."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.deploy import formats, inference, inputs, predictor
from runner.deploy.predictor import Manifest
from runner.errors import ConfigError
from runner.experiment import runtime
from runner.experiment.origin import stored_spec
from runner.experiment.quiet import without_notices
from runner.runs.run import Run


def predict(
    source: Run | Path,
    file: Path,
    checkpoint: str = "best",
    dialect: Mapping[str, Any] | None = None,
    keep: Sequence[str] = (),
    *,
    temperature: float | None = None,
    seed: int | None = None,
    keep_shapes: bool = False,
) -> tuple[dict[str, np.ndarray], Manifest]:
    """Return columns with a row for each example of `file`, in its order, and the manifest.

    For a generator, `file` may be named for a number of examples to make.
    """
    read = functools.partial(inputs.read, file, dialect=dialect or {}, keep=keep)
    examples = None
    if isinstance(source, Run):
        spec = None if source.is_fit else stored_spec(source)
        if spec and spec.predicts != "nothing":  # Most bad input can be refused before loading.
            examples = read(spec.encoding)
        trained = inference.of_run(source, checkpoint, packed=True)
        manifest = trained.manifest
        examples = examples if spec and manifest["encoding"] == spec.encoding else None
    else:
        manifest, model = formats.read(source)
    inference.check_declared(manifest)
    if is_count := manifest.get("generates") and not (dialect or keep or file.is_file()):
        examples = inputs.noise(file, seed or 0)
    examples = examples or read(manifest["encoding"])
    if temperature is not None and "window" not in manifest:
        raise ConfigError("--temperature is for a model that continues sequences. Remove it.")
    if seed is not None and not (temperature or is_count):
        raise ConfigError("--seed has no effect, as nothing is drawn at random here. Remove it.")
    call = predictor.for_inference(trained.model) if isinstance(source, Run) else _open(model)
    with without_notices(), inputs.refusing_bad_values(str(file)):
        answers = predictor.predict(
            call, manifest, examples.batches(manifest), temperature or 0, seed or 0, keep_shapes
        )
    labels = {f"input_{k}" if k in answers else k: v for k, v in examples.labels.items()}
    return labels | answers, manifest


def _open(model: Path) -> predictor.Call:
    runtime.import_tensorflow()
    import tensorflow as tf

    from runner.experiment.pretrained import why_not_loaded

    try:
        with without_notices():
            return predictor.open_model(model)
    except (OSError, TypeError, ValueError, KeyError, tf.errors.OpError) as error:
        raise ConfigError(
            f"Can't load {model}. If the model has layers of its own, export it with "
            f"--format saved_model. The loader says: {why_not_loaded(error)}"
        ) from None
