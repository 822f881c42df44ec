"""One unbroken stretch of a run: from its newest checkpoint until it ends or is stopped."""

import contextlib
import json
import zlib
from collections.abc import Callable

import numpy as np

from runner.analysis import histograms
from runner.config import flatten
from runner.deploy import artifacts
from runner.errors import ConfigError
from runner.experiment.build import Experiment
from runner.redaction import redact_text
from runner.runs.run import Run
from runner.training.progress import Progress
from runner.training.recorder import FolderRecorder, Recorder
from runner.training.stop import Ending, Stop


class Sitting:
    """Making one checks the checkpoint and changes no file. Only the chief writes to `run`."""

    def __init__(self, experiment: Experiment, run: Run | None) -> None:
        self._job = experiment
        self._run = run if experiment.runtime.replicas.is_chief else None
        self._checkpoint = run.checkpoints.to_resume() if run else None
        if run and run.summary["step"] and not self._checkpoint:
            raise ConfigError(
                f"{run.dir} has no whole checkpoint left to go on from. "
                "Restore its checkpoints folder, or start a new run."
            )
        self.progress = (
            Progress.from_json(self._checkpoint.progress) if self._checkpoint else Progress()
        )
        if self.progress.step > experiment.plan.steps:
            raise ConfigError(
                f"The run is at step {self.progress.step:,}, "
                f"past train.steps={experiment.plan.steps}. Give a larger number."
            )
        if run and self._checkpoint:
            for name, rows in self._checkpoint.progress["rows"].items():
                run.table(name).check(rows)
            experiment.program.restore(self._checkpoint.state)
        if experiment.config["strategy"]["kind"] == "multi_worker":
            self._follow_chief()

    def run(self, stop: Stop, report: Callable[[Progress], None]) -> Ending:
        import tensorflow as tf

        from runner.training.trainer import Controller

        experiment, run = self._job, self._run
        try:
            recorder = Recorder()
            if run:
                artifacts.discard(run)
                keep = experiment.config["checkpoint"]["keep"]
                recorder = FolderRecorder(run, self._checkpoint, keep, experiment.plan.steps)
            self._checkpoint = None  # Its arrays are as large as the model.
            with tf.device(experiment.runtime.device):
                controller = Controller(
                    experiment.program, experiment.plan, self.progress, recorder, stop, report
                )
                ending = controller.run()
            if run:
                histograms.draw(run)
                if ending.status == "finished":  # The controller has restored the best weights.
                    artifacts.leave(experiment, run)
                run.update(status=ending.status, reason=ending.reason)
            return ending
        except BaseException as error:
            status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            lines = redact_text(str(error)).strip().splitlines()
            with contextlib.suppress(OSError):  # The disk may be the very trouble.
                if run:
                    run.update(status=status, reason=": ".join([type(error).__name__, *lines[:1]]))
            raise

    def _follow_chief(self) -> None:
        """Workers keep their own variables, so they must start from the same ones."""
        experiment, program = self._job, self._job.program
        # Paths and threads may differ between machines. What the paths hold may not.
        shared = {
            k: v
            for k, v in flatten(experiment.config).items()
            if not k.endswith(("path", "_dir", "threads"))
        }
        ours = {
            "configs": zlib.crc32(json.dumps(shared).encode()),
            "data": zlib.crc32(json.dumps(experiment.data.fingerprint).encode()),
            "checkpoints": self.progress.step,
        }
        for what, mark in ours.items():
            highest, lowest = program.replicas.largest([mark, -mark])
            if highest != -lowest:
                raise ConfigError(
                    f"The workers have different {what}. Give each the same command and data, and "
                    "keep output_dir on a shared file system."
                )
        state = program.snapshot()
        program.restore(
            {name: np.asarray(program.replicas.from_chief(v)) for name, v in state.items()}
        )
