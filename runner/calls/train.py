"""Trains a call of `fit` in its run: a new one, the model's own, or the one that has its name."""

import contextlib
import logging
import random
import secrets
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from runner.analysis import rate_chart
from runner.analysis.diagnose.examine import examine
from runner.analysis.wording import rate_found
from runner.calls import describe, record, settings
from runner.calls.call import Call
from runner.config import AUTO_RATE, PROJECT, Config, minimises, role_views
from runner.config.compose import RunConfig
from runner.config.overrides import Override
from runner.config.plan import planned, rate_is_spent
from runner.errors import ConfigError
from runner.experiment.provenance import environment_of, provenance_of_project
from runner.experiment.runtime import in_use
from runner.experiment.start import was_built
from runner.keras_fit import architecture
from runner.keras_fit.optimizers import held_optimizers, with_rates
from runner.keras_fit.program import KerasProgram
from runner.keras_fit.trainer import Fit, KerasTrainer, fit_ends, fit_number
from runner.runs.run import Run, to_yaml
from runner.store.files import write_text
from runner.store.folder import folder_name
from runner.terminal import say
from runner.training.callback import Callback
from runner.training.callbacks.divergence import DivergenceCheck
from runner.training.callbacks.evaluation import (
    BestCheckpoint,
    EarlyStopping,
    Monitor,
    ScheduleFeedback,
)
from runner.training.callbacks.logging import LayerMetrics, Logging
from runner.training.callbacks.timing import Checkpointing, TimeLimit
from runner.training.recorder import FolderRecorder, Recorder
from runner.training.rescue import Rescue
from runner.training.stop import Ending, Stop
from runner.training.trainer import UNKNOWN_STEPS

log = logging.getLogger(__name__)

# Stands in for an unknown length, to plan how often to log and to save.
_USUAL_STEPS = 10_000
# Finished fits that returned at once, and their data. It is read only if a later fit needs it.
_unread: dict[KerasTrainer, list[Any]] = {}


@dataclass
class _Session:
    """What a model's fits share until it is compiled anew. The model holds it."""

    compiled: object
    name: str | None
    place: object
    stages: Counter[str]
    after: str | None
    run: Run | None = None
    fits: int = 0
    seed: int = 0
    typed: list[str] | None = None
    asked: Config = field(default_factory=dict)
    model: Config = field(default_factory=dict)
    optimizers: dict[str, Config] = field(default_factory=dict)
    program: KerasProgram | None = None
    planned: Config | None = None
    rate_search: dict[str, Any] | None = None
    cut_off: dict[str, Any] | None = None  # The identity of a last fit that didn't end.


@dataclass
class Options:
    """How a call is trained, besides what its overrides say.

    Attributes:
        run: Where to record it, locked by the caller. By default that follows from its name.
        config: Replaces keys at the top of the config.
        callbacks: Makes more callbacks for the trainer, given the metric that judges the run.
        opened: Hears of the run and its config before the first step.
    """

    run: Run | None = None
    config: Config = field(default_factory=dict)
    callbacks: Callable[[Monitor], Sequence[Callback]] = lambda _: ()
    stop: Stop = field(default_factory=Stop)
    opened: Callable[[Run, Config], None] = lambda *_: None


def run_of(model: keras.Model) -> Run | None:
    """Return the run that another fit of this model would continue."""
    session = vars(model).get("_runner_session")
    run = session.run if session and session.compiled is model._loss_tracker else None
    return run if run and Run.holds(run.dir) and run.checkpoints.steps() else None


def train(
    call: Call, overrides: Sequence[Override], request: RunConfig, options: Options
) -> keras.callbacks.History:
    """Do what `Model.fit` would, and return its history with `run` set.

    `request` is what `Composer.request_for_fit` makes of the overrides. SIGINT and SIGTERM end it
    once it has saved.
    """
    with contextlib.ExitStack() as stack:
        training = _Training(call, overrides, request, options, stack)
        training.fit()
    history = getattr(call.model, "history", None) or keras.callbacks.History()
    history.run = training.run
    return history


class _Training:
    """One call, from its arguments to its end."""

    def __init__(
        self,
        call: Call,
        overrides: Sequence[Override],
        request: RunConfig,
        options: Options,
        stack: contextlib.ExitStack,
    ) -> None:
        self.call, self.request, self.options, self.stack = call, request, options, stack
        self.config = config = request.config | options.config
        self.session = session = _session(call.model, config, options.run)
        settings.override_arguments(call, config, overrides)
        if config["compile"] == "eager" or tf.config.functions_run_eagerly():
            stack.callback(setattr, call.model, "run_eagerly", call.model.run_eagerly)
            call.model.run_eagerly = True

        self.checkpoint = None
        folder = Path(config["output_dir"], folder_name(session.name))
        self.run = session.run or options.run or (Run(folder) if Run.holds(folder) else None)
        self.folder = folder
        if self.run:
            stack.enter_context(self.run.owned())
            if was_built(self.run.dir) and "fits" not in self.run.summary:
                raise ConfigError(
                    f"{self.run.dir} is a run of `runner train`. Choose another name."
                )
            self.checkpoint = self.run.checkpoint_to_resume()

        seed = (
            config["seed"] if any(one.key == "seed" for one in overrides) else context.global_seed()
        )
        if not session.fits:
            stored = self.run.config["seed"] if self.run and self.checkpoint else None
            session.seed = (
                next(s for s in (stored, seed, secrets.randbits(31)) if s is not None) % 2**63
            )
        self._apply(overrides)
        model = [session.model, session.optimizers]
        self.identity = record.identity(call, model, overrides, seed, session.after)
        self.number = session.fits
        # Being read changes what these hold. A resume finds out if they give other batches.
        is_read = isinstance(call.given.x, Iterator | keras.utils.PyDataset)
        parts = ("arguments", "overrides", *(() if is_read else ("data",)))
        if (cut := session.cut_off) and all(cut[k] == self.identity[k] for k in parts):
            self.number, self.identity = self.number - 1, cut
        if self.run and self.checkpoint and self.number <= fit_number(self.checkpoint):
            record.check_same(self.run, self.run.summary["fits"][self.number], self.identity)

    def fit(self) -> None:
        """Train, resume, or put back the end of a fit that the run has had."""
        session, checkpoint, options = self.session, self.checkpoint, self.options
        fit = self.call.live(session.seed, self.number)
        steps = fit.steps(self.call.model.steps_per_execution)
        self.planned = self._planned(steps)
        if self._wants_rate:
            self._set_rate(fit, steps)
        program = session.program = session.program or self._program(steps)
        if steps == 0 and checkpoint:  # There is nothing to record.
            fit.number = 0
            KerasTrainer(program, fit).fit()
            return
        can_return = session.name is not None or options.run is not None
        trainer = KerasTrainer(program, fit, (), checkpoint, self._begin, pin=can_return)
        data = [self.call.given.x, self.call.given.validation_data]
        ends = fit_ends(checkpoint, fit_number(checkpoint)) if checkpoint else []
        if self.run and self.number < len(ends):
            self._return_finished(self.run, trainer, ends)
            _unread.update({} if fit.data.source.arrays else {trainer: data})
            return
        _read_up(data)
        trainer.stop, rescues = options.stop, len(trainer.progress.rescues)
        with options.stop.on_signals():
            ending = trainer.fit()
        if self.run:  # A model that runs eagerly is built only by its first step.
            architecture.save(program.model, self.run.dir)
        if ending.status != "interrupted":
            session.cut_off = None
        if ending.status == "diverged":
            log.warning("The run diverged at step %s: %s.", f"{trainer.step:,}", ending.reason)
        elif self.run and len(trainer.progress.rescues) > rescues:
            found = next(one for one in examine(self.run).warnings if one.kind == "rescued")
            fixes = f" These overrides would have avoided that: {shlex.join(found.advice)}"
            log.warning("The run was rescued.%s", fixes if found.advice else "")
        elif trainer.skipped:
            log.warning(
                "The guard skipped %s of %s steps, which changed nothing. See `runner diagnose`.",
                *(f"{count:,}" for count in (trainer.skipped, trainer.step - trainer.first_step)),
            )

    def _apply(self, overrides: Sequence[Override]) -> None:
        """Overrides act once, so a later fit with the same ones keeps what callbacks have set."""
        session, model = self.session, self.call.model
        typed = [one.text for one in overrides if one.key != "name"]
        rates = [one for one in overrides if one.key.endswith(AUTO_RATE)]
        self._wants_rate = typed != session.typed and any(one.value == "auto" for one in rates)
        if typed != session.typed or (
            session.program and (session.program.mode == "eager") != model.run_eagerly
        ):
            optimizers = held_optimizers(model)
            settings.override_optimizers(optimizers, self.config, overrides)
            session.typed, session.program, session.planned = typed, None, None
            session.rate_search = None
            session.model = session.model or describe.of_model(model)
            session.optimizers = {k: describe.of_optimizer(v) for k, v in optimizers.items()}

    def _set_rate(self, fit: Fit, steps: int | None) -> None:
        """A search has its own program, since the fit's is traced only after the first hooks."""
        stored = self.run.summary.get("rate_search") if self.run and self.checkpoint else None
        length = _USUAL_STEPS if steps is None else steps
        stored = stored if stored and stored["fit"] == self.number else None
        search = stored or self._program(steps).find_rate(fit.data, length)
        self.session.rate_search = search | {"fit": self.number}
        for optimizer in held_optimizers(self.call.model).values():
            for inner in with_rates(optimizer):
                inner.learning_rate = search["rate"]
        if not stored and self.call.given.verbose:
            say(f"The learning rate is {rate_found(search)}.")

    def _planned(self, steps: int | None) -> Config:
        """How often to log and save follows this fit's length, and a schedule the first fit's."""
        session, config = self.session, self.config
        for prefix, view in role_views(config):
            if steps is None and any(
                view["schedule"].get(k, 0) is None for k in ("steps", "boundaries")
            ):
                raise ConfigError(
                    f"The length of this data isn't known, so {prefix}schedule can't be planned. "
                    "Give steps_per_epoch, or schedule.steps."
                )
        length = {"steps": _USUAL_STEPS if steps is None else steps, "epochs": None}
        plan = planned(config | {"train": config["train"] | length, "seed": session.seed}, None)
        first = session.planned = session.planned or plan
        plan |= {key: first[key] for key in ("schedule", "roles")}
        start = (
            self.checkpoint.step
            if self.checkpoint and self.number > fit_number(self.checkpoint)
            else 0
        )
        for prefix, view in role_views(plan):
            if start and rate_is_spent(view["schedule"], start):
                raise ConfigError(
                    f"{prefix}schedule has reached 0 in this model's earlier fits. Set "
                    "schedule.steps to the length of them all."
                )
        return plan

    def _program(self, steps: int | None) -> KerasProgram:
        model, plan = self.call.model, self.planned
        mode: Any = plan["compile"]
        held = set(map(id, held_optimizers(model).values()))
        is_overridden = any(
            "optimizer" in text.partition("=")[0] for text in self.request.overrides
        )

        def make_updater(name: str, optimizer: keras.Optimizer) -> Any:
            if is_overridden and id(optimizer) not in held:
                raise ConfigError(
                    "The overrides can't reach an optimizer that the step applies. Make it an "
                    "attribute of the model, or an entry of state."
                )
            return settings.updater_for(plan, name, optimizer)

        mode = "eager" if model.run_eagerly else None if mode == "auto" else mode
        return KerasProgram(model, make_updater, self.session.seed, mode, steps=steps or 0)

    def _begin(self, trainer: KerasTrainer) -> Recorder:
        """Make or reopen the run's folder, now that the step's roles are known."""
        session, plan, program = self.session, self.planned, trainer.loop
        held = held_optimizers(program.model)  # An eager step has yet to show which it applies.
        roles = program.updaters or {k: v for k, v in held.items() if k != "optimizer"} or held
        for name in plan["roles"].keys() - roles.keys() - ({"model"} if len(roles) == 1 else set()):
            raise ConfigError(settings.no_role(name, roles))
        monitor = record.monitor_of(program.model, trainer.call.hooks, plan["checkpoint"]["metric"])
        trainer.metric, trainer.needs_metric = monitor.metric, bool(plan["checkpoint"]["metric"])
        falls = self._minimises(trainer, len(roles))
        trainer.add(DivergenceCheck(minimises=falls), *_callbacks(plan, monitor))
        trainer.add(*self.options.callbacks(monitor))
        trainer.add(*([Rescue(minimises=falls)] if plan["rescue"] == "auto" else []))
        if trainer.progress.best and monitor.metric not in trainer.progress.best["metrics"]:
            trainer.progress.best = None

        nodes = {
            name if len(roles) > 1 else "model": session.optimizers.get(name)
            or describe.of_optimizer(program.train_step.updaters[name].optimizer)
            for name in roles
        }
        if search := session.rate_search:
            nodes = {name: node | {"learning_rate": search["rate"]} for name, node in nodes.items()}
        source = trainer.call.data.source
        config = record.config_of(self.call, plan, session.model, nodes, source.examples_in_batch)
        steps = None if trainer.steps == UNKNOWN_STEPS else trainer.steps
        config["train"]["steps"], config["name"] = steps or 0, session.name
        config["checkpoint"]["metric"] = monitor.metric
        earlier = self.run.summary["fits"][: self.number] if self.run and self.checkpoint else []
        summary = {
            "name": session.name,
            "overrides": self.request.overrides,
            "identity": describe.digest([*earlier, self.identity][0]),
            "fits": [*earlier, self.identity] if trainer.pins else [],
            "roles": list(nodes),
            "metric": monitor.metric,
            "maximize": monitor.maximize,
            "data": self.identity["data"],
            "examples": {"train": source.examples} if source.examples else {},
            **environment_of(program.mode, *in_use()),
        }
        summary |= {"rate_search": search} if search else {}
        if not self.checkpoint:
            summary |= provenance_of_project(config[PROJECT])
            summary |= {"step": 0, "steps": steps, "metrics": {}, "best": None, "seconds": 0.0}
            summary |= {"weights_sha256": None, "flags": self.request.flags, "planned": []}
        if self.run:
            write_text(self.run.dir / "config.yaml", to_yaml(config))
            self.run.update(status="running", **summary)
        else:
            self.run = Run.create(self.folder, summary, {"config.yaml": to_yaml(config)})
            self.stack.enter_context(self.run.owned())
        architecture.save(program.model, self.run.dir)
        rate_chart.draw(self.run)
        session.run, session.fits = self.run, self.number + 1
        session.cut_off = self.identity if session.name else None
        self.options.opened(self.run, config)
        return FolderRecorder(self.run, self.checkpoint, plan["checkpoint"]["keep"], steps)

    def _minimises(self, trainer: KerasTrainer, roles: int) -> bool:
        config = self.planned | {"fit": self.session.model}
        return minimises(config, roles, trainer.call.validation is not None)

    def _return_finished(self, run: Run, trainer: KerasTrainer, ends: list[int]) -> None:
        last = self.checkpoint
        assert last
        end = last if last.step == ends[self.number] else run.checkpoints.read(ends[self.number])
        trainer.return_finished(end)
        self.session.run, self.session.fits, self.session.cut_off = run, self.number + 1, None
        if end is last and run._record()["status"] == "running":  # Killed just before it said so.
            loop, trainer.recorder = trainer.loop, FolderRecorder(run, end, 1, None)
            trainer.ending = Ending("diverged" if loop.diverged() else "finished")
            DivergenceCheck(minimises=self._minimises(trainer, len(loop.updaters))).on_end(trainer)
            ended = {**vars(trainer.ending), "weights_sha256": loop.state.weights_sha256()}
            trainer.recorder.flush(trainer.progress, **ended)
        self.options.opened(run, run.config)


def _session(model: keras.Model, config: Config, run: Run | None) -> _Session:
    """The model's own, unless it was compiled anew or the call asks for another run."""
    old, name = vars(model).get("_runner_session"), config["name"]
    place: Any = run or (name, Path(config["output_dir"]).absolute())
    if old and run_of(model):
        unnamed = (
            not run and name is None and isinstance(old.place, tuple) and old.place[1] == place[1]
        )
        if unnamed or old.place == place:
            return old
    # The same name after another `compile` is a further stage, and has a run of its own.
    stages = old.stages if old else Counter()
    after = None
    if old and old.run and Run.holds(old.run.dir):
        is_redone = old.place == place and old.cut_off
        stages[name] += old.place == place and not is_redone
        if old.name and not run:  # A run without a name is trained anew each time.
            after = old.after if is_redone else old.run.summary["weights_sha256"]
    name = f"{name}-{stages[name] + 1}" if name and stages[name] and not run else name
    session = _Session(model._loss_tracker, name, place, stages, after)
    object.__setattr__(model, "_runner_session", session)  # Keras must not track it.
    return session


def _callbacks(config: Config, monitor: Monitor) -> list[Callback]:
    saving, stopping, limit = (
        config["checkpoint"],
        config["early_stopping"],
        config["train"]["max_time"],
    )
    warmup = max(view["schedule"]["warmup"] for _, view in role_views(config))
    return [
        Logging(config["log"]["every"]),
        BestCheckpoint(monitor),
        EarlyStopping(monitor, stopping["patience"], stopping["min_delta"], warmup),
        ScheduleFeedback(monitor),
        *([LayerMetrics(config["log"]["every"])] if config["log"]["layers"] else []),
        Checkpointing(saving["every"], 60 * (saving["minutes"] or float("inf"))),
        *([TimeLimit(limit)] if limit else []),
    ]


def _read_up(data: list[Any]) -> None:
    """Bring these streams to where the fits that returned at once would have left them."""
    for trainer, streams in list(_unread.items()):
        if any(one is other is not None for one in data for other in streams):
            del _unread[trainer]
            states = random.getstate(), np.random.get_state()  # Those fits have set them already.
            trainer.read_again()
            random.setstate(states[0])
            np.random.set_state(states[1])
