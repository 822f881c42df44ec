"""What a finished run leaves for MLflow: its best model, and a classifier's scores by class."""

import logging
import re
import shutil
from typing import TYPE_CHECKING

import numpy as np

from runner.deploy import formats, inference, sheets
from runner.deploy.confusion import Confusion, confusions
from runner.runs.run import Run

if TYPE_CHECKING:
    from runner.experiment.build import Experiment

log = logging.getLogger(__name__)

MODEL = "artifacts/model"
_CLASSES = "artifacts/classes"


def leave(experiment: "Experiment", run: Run) -> None:
    """The job's program must hold the best checkpoint. A failure here doesn't fail the run.

    A sweep's jobs leave nothing, as this takes longer than a small job does.
    """
    tracking = experiment.config["tracking"]
    if tracking["kind"] == "none" or tracking["artifacts"] == "none" or run.sweep:
        return
    summary, task, spec = run.summary, experiment.program.task, experiment.data.spec
    if task.model is None:
        return
    try:
        with experiment.program.averaged():
            for confusion in confusions(task, spec):
                _write(confusion, run)
            step = (summary["best"] or summary)["step"]
            trained = inference.of_task(task, spec, run, step, packed=True)
            formats.write(trained, run.dir / MODEL, "mlflow")
    except Exception as error:  # The model may be the user's own code, which can raise anything.
        log.warning("MLflow gets no model of this run: %s", " ".join(str(error).split())[:300])


def discard(run: Run) -> None:
    """They describe a run that had finished, which one that goes on has not."""
    for folder in (MODEL, _CLASSES):
        shutil.rmtree(run.dir / folder, ignore_errors=True)


def _write(confusion: Confusion, run: Run) -> None:
    stem, labels = re.sub(r"\W+", "_", confusion.name), np.array(confusion.classes)
    chosen = {f"predicted {name}": confusion.counts[:, i] for i, name in enumerate(labels)}
    sheets.write({"true": labels, **chosen}, run.dir / _CLASSES / f"{stem}_confusion.csv")
    sheets.write({"class": labels, **confusion.scores()}, run.dir / _CLASSES / f"{stem}_scores.csv")
