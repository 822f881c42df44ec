"""Trains a call of `fit` in its run: a new one, the model's own, or the one that has its name."""

import contextlib
import logging
import random
import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from runner.analysis import rate_chart
from runner.analysis.diagnose.examine import examine
from runner.analysis.wording import rate_found
from runner.calls import constants, describe, record, settings
from runner.calls.call import Call
from runner.calls.model_files import MODEL_FILES, ModelFiles
from runner.calls.session import session_of
from runner.config import AUTO_RATE, PROJECT, Config, key_of, minimises, role_views
from runner.config.compose import RunConfig
from runner.config.overrides import Override
from runner.config.plan import planned, rate_is_spent
from runner.errors import ConfigError
from runner.experiment.callbacks import for_saving, for_scores
from runner.experiment.provenance import environment_of, provenance_of_project, unbuilt_summary
from runner.experiment.runtime import in_use
from runner.experiment.start import was_built
from runner.keras_fit import architecture
from runner.keras_fit.data import Epochs
from runner.keras_fit.optimizers import held_optimizers, set_rate
from runner.keras_fit.program import KerasProgram
from runner.keras_fit.trainer import Fit, KerasTrainer, ended_fits, fit_number
from runner.runs.run import Run, to_yaml
from runner.store.checkpoints import Checkpoint
from runner.store.files import write_text
from runner.store.folder import folder_name
from runner.terminal import say
from runner.training.callback import Callback
from runner.training.callbacks.divergence import DivergenceCheck
from runner.training.callbacks.evaluation import Monitor
from runner.training.callbacks.logging import Logging
from runner.training.recorder import FolderRecorder, Recorder
from runner.training.rescue import Rescue
from runner.training.stop import Ending, Stop
from runner.training.trainer import UNKNOWN_STEPS

log = logging.getLogger(__name__)

# Stands in for an unknown length, to plan how often to log and to save.
_USUAL_STEPS = 10_000
# Finished fits that returned at once, and their streams. Those are read if a later fit needs them.
_unread: dict[KerasTrainer, list[Any]] = {}


@dataclass
class Training:
    """One call, from its arguments to its end. SIGINT and SIGTERM end it once it has saved.

    Attributes:
        request: What `Composer.request_for_fit` makes of the `overrides`.
        run: Where to record it, locked by the caller. By default that follows from its name.
        callbacks: Makes more callbacks for the trainer, given the metric that judges the run.
        opened: Hears of the run's folder and its config before the first step.
        place: Gives the file that Keras reads for a path.
        had_ended: Whether the run had this fit already, so that nothing was trained.
    """

    call: Call
    overrides: Sequence[Override]
    request: RunConfig
    run: Run | None = None
    callbacks: Callable[[Monitor], Sequence[Callback]] = lambda _: ()
    opened: Callable[[Path, Config], None] = lambda *_: None
    place: Callable[[str], Path] = lambda path: Path(path).absolute()
    stop: Stop = field(default_factory=Stop)
    had_ended: bool = False

    def fit(self) -> keras.callbacks.History:
        """Do what `Model.fit` would, and return its history with `run` set."""
        model, config = self.call.model, self.request.config
        self._session = session_of(model, config, self.run)
        self._can_rerun = bool(self.run) or self._session.name is not None
        settings.override_arguments(self.call, config, self.overrides)
        with contextlib.ExitStack() as self._stack:
            if config["compile"] == "eager" or tf.config.functions_run_eagerly():
                self._stack.callback(setattr, model, "run_eagerly", model.run_eagerly)
                model.run_eagerly = True
            self._open()
            wants_rate = self._apply_overrides()
            self._identify()
            self._files = ModelFiles(self.call, self._number, self.place)
            if self.run and self._checkpoint:
                self._files.put_back(self.run)
            self._train(wants_rate)
        history = getattr(model, "history", None) or keras.callbacks.History()
        history.run = self.run
        return history

    def _open(self) -> None:
        """Lock the run, if there is one yet, and read its newest checkpoint."""
        folder = Path(self.request.config["output_dir"], folder_name(self._session.name))
        self.run = self._session.run or self.run or (Run(folder) if Run.holds(folder) else None)
        self._folder, self._checkpoint = folder, None
        if self.run:
            self._stack.enter_context(self.run.owned())
            if was_built(self.run.dir) and "fits" not in self.run.summary and not self.run.is_fit:
                raise ConfigError(f"{folder} is a run of `runner train`. Choose another name.")
            self._checkpoint = self.run.checkpoint_to_resume()
        self._stored = self.run.summary if self.run and self._checkpoint else {}

    def _apply_overrides(self) -> bool:
        """Return whether new ones ask for a rate. A fit with the same keeps what callbacks set."""
        session, model = self._session, self.call.model
        typed = [one.text for one in self.overrides if one.key != "name"]
        is_new = typed != session.typed
        if is_new or (session.program and (session.program.mode == "eager") != model.run_eagerly):
            optimizers = held_optimizers(model)
            settings.override_optimizers(optimizers, self.request.config, self.overrides)
            session.typed, session.program, session.planned = typed, None, None
            session.model = session.model or describe.of_model(model)
            session.optimizers = {k: describe.of_optimizer(v) for k, v in optimizers.items()}
        return is_new and any(
            o.key.endswith(AUTO_RATE) and o.value == "auto" for o in self.overrides
        )

    def _identify(self) -> None:
        """Settle the seed and which of the run's fits this is. Refuse another in its place."""
        session, call, run = self._session, self.call, self.run
        is_typed = any(one.key == "seed" for one in self.overrides)
        seed = self.request.config["seed"] if is_typed else context.global_seed()
        if not session.fits:
            known = run.config["seed"] if run and self._checkpoint else seed
            session.seed = secrets.randbits(31) if known is None else known % 2**63
        model = [session.model, session.optimizers]
        self._identity = record.identity(call, model, self.overrides, seed, session.after)
        self._identity["constants"] = self._stack.enter_context(constants.watched(call))
        if self._can_rerun:
            self._stack.callback(record.note_reading, call, self._identity["data"])
        self._number = session.fits
        # Being read changes what these hold. A resume finds out if they give other batches.
        is_read = isinstance(call.given.x, Iterator | keras.utils.PyDataset)
        parts = ("arguments", "overrides", *(() if is_read else ("data",)))
        if (cut := session.cut_off) and all(cut[k] == self._identity[k] for k in parts):
            self._number, self._identity = self._number - 1, cut
        if run and self._checkpoint and self._number <= fit_number(self._checkpoint):
            record.check_same(run, self._stored["fits"][self._number], self._identity)

    def _train(self, wants_rate: bool) -> None:
        """Train, resume, or put back the end of a fit that the run has had."""
        session, checkpoint = self._session, self._checkpoint
        data = self.call.given.x, self.call.given.validation_data
        self.had_ended = bool(checkpoint and self._number < len(ended_fits(checkpoint)))
        if not self.had_ended:
            _read_up(data)  # Before Keras looks at their first batches.
        fit = self.call.live(session.seed, self._number)
        steps = fit.steps(self.call.model.steps_per_execution)
        self._plan = self._planned(steps)
        self._search = self._with_rate_found(fit, steps) if wants_rate else {}
        program = session.program = session.program or self._program(steps)
        if steps == 0 and checkpoint:  # There is nothing to record.
            KerasTrainer(program, replace(fit, number=0)).fit()
            return
        trainer = KerasTrainer(program, fit, checkpoint, self._begin, pin=self._can_rerun)
        if self.run and checkpoint and self.had_ended:
            self._return_finished(self.run, checkpoint, trainer)
            for one, epochs in zip(data, (fit.data, fit.validation), strict=True):
                if isinstance(epochs, Epochs) and not epochs.source.examples:
                    _unread.setdefault(trainer, []).append(one)
            return
        trainer.stop, rescues = self.stop, len(trainer.progress.rescues)
        with self.stop.on_signals():
            ending = trainer.fit()
        assert self.run
        architecture.save(program.model, self.run.dir)  # An eager one is built only by a step.
        if ending.status != "interrupted":
            session.cut_off = None
        if ending.status == "diverged":
            log.warning("The run diverged at step %s: %s.", f"{trainer.step:,}", ending.reason)
        elif len(trainer.progress.rescues) > rescues:
            found = next(one for one in examine(self.run).warnings if one.kind == "rescued")
            fixes = f" These overrides would have avoided that: {shlex.join(found.advice)}"
            log.warning("The run was rescued.%s", fixes if found.advice else "")
        elif trainer.skipped:
            steps_skipped = f"{trainer.skipped:,} of {trainer.step - trainer.first_step:,} steps"
            log.warning(
                "The guard skipped %s, which changed nothing. See `runner diagnose`.", steps_skipped
            )

    def _with_rate_found(self, fit: Fit, steps: int | None) -> dict[str, Any]:
        """Set the rate, and return the summary's entry for the search.

        That has its own program, since the fit's is traced only after the first hooks.
        """
        search = self._stored.get("rate_search")
        if not search or search["fit"] != self._number:
            search = self._program(steps).find_rate(fit.data, self._plan["train"]["steps"])
            if self.call.given.verbose:
                say(f"The learning rate is {rate_found(search)}.")
        for name, optimizer in held_optimizers(self.call.model).items():
            set_rate(optimizer, search["rate"])
            self._session.optimizers[name]["learning_rate"] = search["rate"]
        return {"rate_search": search | {"fit": self._number}}

    def _planned(self, steps: int | None) -> Config:
        """How often to log and save follows this fit's length, and a schedule the first fit's."""
        session, config, last = self._session, self.request.config, self._checkpoint
        length = {"steps": _USUAL_STEPS if steps is None else steps, "epochs": None}
        for prefix, view in role_views(config) if steps is None else ():
            if None in (view["schedule"].get("steps", 0), view["schedule"].get("boundaries", 0)):
                raise ConfigError(
                    f"The length of this data isn't known, so {prefix}schedule can't be planned. "
                    "Give steps_per_epoch, or schedule.steps."
                )
        plan = planned(config | {"train": config["train"] | length, "seed": session.seed}, None)
        first = session.planned = session.planned or plan
        plan |= {key: first[key] for key in ("schedule", "roles")}
        start = last.step if last and self._number > fit_number(last) else 0
        for prefix, view in role_views(plan):
            if start and rate_is_spent(view["schedule"], start):
                raise ConfigError(
                    f"{prefix}schedule has reached 0 in this model's earlier fits. Set "
                    "schedule.steps to the length of them all."
                )
        return plan

    def _program(self, steps: int | None) -> KerasProgram:
        model, plan = self.call.model, self._plan
        held = set(map(id, held_optimizers(model).values()))
        is_overridden = any("optimizer" in key_of(text) for text in self.request.overrides)

        def make_updater(name: str, optimizer: keras.Optimizer) -> Any:
            if is_overridden and id(optimizer) not in held:
                raise ConfigError(
                    "The overrides can't reach an optimizer that the step applies. Make it an "
                    "attribute of the model, or an entry of state."
                )
            return settings.updater_for(plan, name, optimizer)

        asked: Any = "eager" if model.run_eagerly else plan["compile"]
        return KerasProgram(model, make_updater, self._session.seed, asked, steps or 0)

    def _begin(self, trainer: KerasTrainer) -> Recorder:
        """Make or reopen the run's folder, now that the step's roles are known."""
        session, plan, program = self._session, self._plan, trainer.loop
        roles = settings.roles_of(program, plan)
        monitor = record.monitor_of(program.model, trainer.call.hooks, plan["checkpoint"]["metric"])
        trainer.metric, trainer.needs_metric = monitor.metric, bool(plan["checkpoint"]["metric"])
        falls = self._minimises(trainer, len(roles))
        warmup = max(view["schedule"]["warmup"] for _, view in role_views(plan))
        trainer.add(DivergenceCheck(minimises=falls), Logging(plan["log"]["every"]))
        trainer.add(*for_scores(plan, monitor, plan["early_stopping"]["patience"], warmup))
        trainer.add(*for_saving(plan), *[self._files] * self._can_rerun, *self.callbacks(monitor))
        trainer.add(*([Rescue(minimises=falls)] if plan["rescue"] == "auto" else []))
        if trainer.progress.best and monitor.metric not in trainer.progress.best["metrics"]:
            trainer.progress.best = None

        steps = None if trainer.steps == UNKNOWN_STEPS else trainer.steps
        source = trainer.call.data.source
        config = record.config_of(self.call, plan, session, roles, source.batch_size)
        config["train"]["steps"], config["checkpoint"]["metric"] = steps or 0, monitor.metric
        fits = [*self._stored.get("fits", [])[: self._number], self._identity]
        summary = {
            "name": session.name,
            "overrides": self.request.overrides,
            "identity": describe.digest(fits[0]),
            "fits": fits if self._can_rerun else [],
            "roles": list(roles) if len(roles) != 1 else ["model"],
            "metric": monitor.metric,
            "maximize": monitor.maximize,
            "data": self._identity["data"],
            "examples": {"train": source.examples} if source.examples else {},
            **environment_of(program.mode, *in_use()),
            **self._search,
        }
        if not self._checkpoint:
            first: Config = unbuilt_summary(self.request) | {"steps": steps, "planned": []}
            summary = first | provenance_of_project(config[PROJECT]) | summary | {MODEL_FILES: {}}
        if self.run:
            write_text(self.run.dir / "config.yaml", to_yaml(config))
            self.run.update(status="running", **summary)
        else:
            self.run = Run.create(self._folder, summary, {"config.yaml": to_yaml(config)})
            self._stack.enter_context(self.run.owned())
        architecture.save(program.model, self.run.dir)
        rate_chart.draw(self.run)
        self._files.run = self.run
        session.run, session.fits = self.run, self._number + 1
        session.cut_off = self._identity if session.name else None
        self.opened(self.run.dir, config)
        return FolderRecorder(self.run, self._checkpoint, plan["checkpoint"]["keep"], steps)

    def _minimises(self, trainer: KerasTrainer, roles: int) -> bool:
        config = self._plan | {"fit": self._session.model}
        return minimises(config, roles, trainer.call.validation is not None)

    def _return_finished(self, run: Run, last: Checkpoint, trainer: KerasTrainer) -> None:
        step, session = ended_fits(last)[self._number], self._session
        end = last if last.step == step else run.checkpoints.read(step)
        trainer.return_finished(end)
        session.run, session.fits, session.cut_off = run, self._number + 1, None
        if end is last and run._record()["status"] == "running":  # Killed just before it said so.
            loop, trainer.recorder = trainer.loop, FolderRecorder(run, end, 1, None)
            trainer.ending = Ending("diverged" if loop.diverged() else "finished")
            DivergenceCheck(minimises=self._minimises(trainer, len(loop.updaters))).on_end(trainer)
            ended = {**vars(trainer.ending), "weights_sha256": loop.state.weights_sha256()}
            trainer.recorder.flush(trainer.progress, **ended)
        self.opened(run.dir, run.config)


def _read_up(data: Sequence[Any]) -> None:
    """Bring these streams to where the fits that returned at once would have left them."""
    for trainer, streams in list(_unread.items()):
        if any(one is other for one in data for other in streams):
            del _unread[trainer]
            states = random.getstate(), np.random.get_state()  # Those fits have set them already.
            trainer.read_again()
            random.setstate(states[0])
            np.random.set_state(states[1])
