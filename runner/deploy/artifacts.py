"""What a finished run leaves for MLflow: its best model, and a classifier's scores by class."""

import re
import shutil
from typing import TYPE_CHECKING

import numpy as np

from runner.deploy import formats, inference, output_files
from runner.deploy.confusion import ClassReport, class_reports
from runner.deploy.mlflow_model import MODEL, PENDING
from runner.errors import RunnerError
from runner.runs.run import Run

if TYPE_CHECKING:
    from runner.experiment.build import Experiment

_CLASSES = "artifacts/classes"


class ModelNotSaved(RunnerError):
    """Training has finished, and its model could not be saved for MLflow."""


def save(experiment: "Experiment", run: Run) -> None:
    """Save the model and its scores by class, or raise `ModelNotSaved`.

    The experiment must hold the best checkpoint. A sweep's jobs save nothing, as this takes longer
    than a small job does.
    """
    tracking = experiment.config["tracking"]
    if tracking["kind"] == "none" or tracking["artifacts"] == "none" or run.sweep:
        return
    summary, task, spec = run.summary, experiment.loop.task, experiment.data.spec
    if task.model is None or not getattr(task, "exports", True):
        return
    try:
        with experiment.loop.averaged():
            for report in class_reports(task, spec):
                _write(report, run)
            step = (summary["best"] or summary)["step"]
            if experiment.config["model"].get("lora"):  # Merging would alter the live model.
                trained = inference.of_run(run, step, packed=True)
            else:
                trained = inference.of_task(task, spec, run, step, packed=True)
            formats.write(trained, run.dir / PENDING, "mlflow_data")
    except Exception as error:  # The model may be the user's own code, which can raise anything.
        raise ModelNotSaved(
            "Training finished and its checkpoints are whole, but MLflow gets no model: "
            f"{' '.join(str(error).split())[:300] or type(error).__name__}\n"
            "Once that is fixed, use `runner export RUN --format mlflow`. To train without saving "
            "a model for MLflow, set tracking.artifacts=none."
        ) from error


def discard(run: Run) -> None:
    """Remove what `save` wrote, which no longer describes a run that trains on."""
    for folder in (PENDING, MODEL, _CLASSES):
        shutil.rmtree(run.dir / folder, ignore_errors=True)


def _write(report: ClassReport, run: Run) -> None:
    stem, labels = re.sub(r"\W+", "_", report.name), np.array(report.classes)
    counts = {f"predicted {name}": report.matrix[:, i] for i, name in enumerate(labels)}
    output_files.write({"true": labels, **counts}, run.dir / _CLASSES / f"{stem}_confusion.csv")
    output_files.write(
        {"class": labels, **report.scores}, run.dir / _CLASSES / f"{stem}_scores.csv"
    )
