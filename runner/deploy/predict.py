"""Predictions for new data, from a run or from an exported model."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.deploy import examples, formats, inference, standalone
from runner.deploy.standalone import Card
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
    whole: bool = False,
) -> tuple[dict[str, np.ndarray], Card]:
    """Columns with one row for each example of `file`, in its order, and the model's card.

    For a generator, `file` may be named for a number of examples to make.
    """
    read = functools.partial(examples.read, file, dialect=dialect or {}, keep=keep)
    if isinstance(source, Run):
        spec = stored_spec(source)
        if spec.predicts != "nothing":  # It takes its data, so most bad input can be refused now.
            early = read(spec.encoding)
        trained = inference.of_run(source, checkpoint, packed=True)
        call, card = standalone.for_inference(trained.model), trained.card
        reusable = spec.predicts != "nothing" and card["encoding"] == spec.encoding
    else:
        (card, model), reusable = formats.read(source), False
    if counts := card.get("generates") and not (dialect or keep or file.is_file()):
        new = examples.noise(file, seed or 0)
    else:
        new = early if reusable else read(card["encoding"])
    if temperature is not None and "window" not in card:
        raise ConfigError("--temperature is for a model that continues sequences. Remove it.")
    if seed is not None and not (temperature or counts):
        raise ConfigError("--seed has no effect, as nothing is drawn at random here. Remove it.")
    call = call if isinstance(source, Run) else _open(model)
    with without_notices(), examples.refusing_bad_values(str(file)):
        answers = standalone.predict(
            call, card, new.batches(card), temperature or 0, seed or 0, whole
        )
    labels = {f"input_{k}" if k in answers else k: v for k, v in new.labels.items()}
    return labels | answers, card


def _open(model: Path) -> standalone.Call:
    runtime.import_tensorflow()
    import tensorflow as tf

    from runner.experiment.pretrained import why_not_loaded

    try:
        with without_notices():
            return standalone.open_model(model)
    except (OSError, TypeError, ValueError, KeyError, tf.errors.OpError) as error:
        raise ConfigError(
            f"Can't load {model}. If the model has layers of its own, export it with "
            f"--format saved_model. The loader says: {why_not_loaded(error)}"
        ) from None
