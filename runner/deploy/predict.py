"""Predictions for new data, from a run or from an exported model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.build import runtime
from runner.build.quiet import without_notices
from runner.deploy import examples, formats, portable, standalone
from runner.errors import ConfigError
from runner.store.run import Run


def predict(
    source: Run | Path,
    file: Path,
    checkpoint: str = "best",
    dialect: Mapping[str, Any] | None = None,
    keep: Sequence[str] = (),
) -> dict[str, np.ndarray]:
    """Columns with one row for each example of `file`, in its order."""
    if isinstance(source, Run):
        encoding = portable.stored_spec(source).encoding
        new = examples.read(file, encoding, dialect or {}, keep)
        trained = portable.of_run(source, checkpoint, packed=True)
        call, card = standalone.for_inference(trained.model), trained.card
        if card["encoding"] != encoding:  # This task's model takes something other than its data.
            new = examples.read(file, card["encoding"], dialect or {}, keep)
    else:
        card, model = formats.read(source)
        new = examples.read(file, card["encoding"], dialect or {}, keep)
        call = _open(model)
    with without_notices(), examples.refusing_bad_values(str(file)):
        answers = standalone.predict(call, card, new.batches(card))
    return {f"input_{k}" if k in answers else k: v for k, v in new.labels.items()} | answers


def _open(model: Path) -> standalone.Call:
    runtime.import_tensorflow()
    import tensorflow as tf

    try:
        with without_notices():
            return standalone.open_model(model)
    except (OSError, TypeError, ValueError, KeyError, tf.errors.OpError) as error:
        # Keras puts the cause after a dump of the model's config, and another dump after that.
        cause = str(error).rpartition("Exception encountered: ")[2].partition("Full object")[0]
        reason = " ".join(cause.split())[:200]
        raise ConfigError(
            f"Can't load {model}. If the model has layers of its own, export it with "
            f"--format saved_model. The loader says: {reason}"
        ) from None
