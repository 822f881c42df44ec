"""The first state of a fork, and a folder that holds all it needs to outlive its origin."""

import contextlib
import json
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from runner.config import Config
from runner.config.keys import declared
from runner.config.resume import differences
from runner.errors import ConfigError
from runner.experiment import origin, runtime
from runner.experiment.build import Experiment, ProgramCache
from runner.experiment.data import check_unchanged
from runner.experiment.fork.migrate import check_fit, transplant
from runner.experiment.replay import rewind
from runner.experiment.replay.reproduction import Reproduction
from runner.runs.run import Run, Sweep
from runner.store.checkpoints import Checkpoint
from runner.store.files import read_json, to_json

log = logging.getLogger(__name__)

# In a sweep of forks: the origin as it was at the step, so that one job replays it for all.
_COPY = ".origin"
_FILES = ("config.yaml", origin.SPEC_FILE, origin.ORIGIN_FILE)


@dataclass(frozen=True)
class Start:
    """What a fork begins with: its job, its summary's `fork`, and a way to `fill` its folder."""

    experiment: Experiment
    record: dict[str, Any]
    fill: Callable[[Path], None]


class Fork:
    """`config` has a section `fork`, and `parent` is the folder that will hold the new run."""

    def __init__(self, cache: ProgramCache, config: Config, parent: Path) -> None:
        self._workshop, self._asked, self._step = cache, config, config["fork"]["step"]
        self._copy = parent / _COPY if Sweep.holds(parent) else None
        copied = self._copy is not None and Run.holds(self._copy)
        self._source = Run(parent / _COPY) if copied else _located(config)
        rewind.enter(self._source)
        # The last bits depend on the number of threads, so `auto` means what it meant before.
        threads = config["fork"]["_threads_"] if config["threads"] == "auto" else config["threads"]
        self.config = origin.continuing(config | {"threads": threads}, self._source)

    def check(self) -> Experiment:
        """Refuse what can't work, before the wait for a replay."""
        source, data = self._source, self._workshop.data(self.config)
        fix = "Point data.path at that" if "path" in self.config["data"] else "Leave it as it was"
        advice = f"A fork needs its origin's data. {fix}, or start a new run."
        check_unchanged(source.summary["data"], data, advice)
        then, now = read_json(source.dir / origin.SPEC_FILE), json.loads(to_json(asdict(data.spec)))
        for key in ("input_shape", "inputs", "predicts", "classes", "input_scaling", "heads"):
            if then[key] != now[key]:
                raise ConfigError(
                    f"These overrides change what the model is given or must predict ({key}), so "
                    "the origin's weights would no longer suit it. Start a new run."
                )
        strategies = (each["strategy"] for each in (self.config, source.config))
        if (most := max(strategies, key=lambda node: node.get("replicas") or 0)).get("replicas"):
            runtime.start(self.config | {"strategy": most})  # A process sets its devices once.
        experiment = self._workshop.assemble(self.config)
        if experiment.steps < self._step:
            raise ConfigError(
                f"The fork would end at step {experiment.steps:,}. Its length counts from the "
                f"origin's first step, so train.steps must be at least {self._step}."
            )
        if checkpoint := source.checkpoints.nearest(self._step):
            check_fit(checkpoint.state, source.config, experiment)
        return experiment

    def start(self, prepare: Callable[[], Experiment]) -> Start:
        """`prepare` is called after the replay, whose program it may take over."""
        self.check()
        moment = self._shared_moment(self._copy) if self._copy else self._moment()
        if not moment.reproduction.reproduced:
            log.warning("%s The fork starts from the replayed state.", moment.reproduction.text())
        experiment, source = prepare(), self._source
        then = source.config
        check_fit(moment.checkpoint.state, then, experiment)
        moved = transplant(moment.checkpoint, then, experiment)
        record = {
            "origin": self.config["fork"]["origin"],
            "run_id": self.config["fork"]["_run_id_"],
            "step": self._step,
            "replay": moment.reproduction.to_json(),
            "changed": _changes(then, experiment.config | self.as_asked()),
            "kept": moved.kept,
            "reset": moved.reset,
        }
        ends_there = experiment.steps == self._step  # It will validate that step for itself.
        return Start(experiment, record, lambda to: _fill(to, source, moved.checkpoint, ends_there))

    def as_asked(self) -> Config:
        """What was pinned for this sitting, as the fork's config.yaml keeps it."""
        return {key: self._asked[key] for key in ("threads", "model", "data")}

    def _moment(self) -> rewind.Moment:
        source, step = self._source, self._step
        if (checkpoint := source.checkpoints.nearest(step)) and checkpoint.step == step:
            return rewind.Moment(checkpoint, Reproduction(step, step))
        moment = rewind.rewind(rewind.prepare(self._workshop, source, self._asked), source, step)
        for name, array in moment.checkpoint.state.items():
            if not np.isfinite(array).all():
                raise ConfigError(
                    f"After step {step:,}, {name} was no longer finite. Fork from an earlier step; "
                    "`runner diagnose` says where the trouble began."
                )
        return moment

    def _shared_moment(self, copy: Path) -> rewind.Moment:
        with FileLock(copy.with_name(f"{_COPY}.lock")):
            if not Run.holds(copy):
                moment, source = self._moment(), self._source
                record = source.summary | {"reproduction": asdict(moment.reproduction)}
                there = [name for name in _FILES if (source.dir / name).exists()]
                files = {name: (source.dir / name).read_text("utf-8") for name in there}
                Run.create(copy, record, files, lambda to: _fill(to, source, moment.checkpoint))
        self._source = Run(copy)
        reproduction = Reproduction(**self._source.summary["reproduction"])
        return rewind.Moment(self._source.checkpoints.read(self._step), reproduction)


def _changes(then: Config, now: Config) -> dict[str, tuple[object, object]]:
    """A role that gets a section of its own had the top-level one before."""

    def spelled_out(config: Config, other: Config) -> Config:
        roles = {
            role: {key: config[key] for key in sections} | config["roles"].get(role, {})
            for role, sections in other["roles"].items()
        }
        return config | {"roles": config["roles"] | roles}

    changes = differences(spelled_out(then, now), spelled_out(now, then))
    return {
        k: pair
        for k, pair in changes.items()
        if declared(k).identifies and not k.startswith(("name", "fork"))
    }


def _located(config: Config) -> Run:
    """The origin, where it was or else in the output folder, with which it may have moved."""
    fork = config["fork"]
    for folder in (Path(fork["_folder_"]), Path(config["output_dir"], fork["origin"])):
        with contextlib.suppress(ConfigError):
            if Run(folder).summary["run_id"] == fork["_run_id_"]:
                return Run(folder)
    raise ConfigError(f"The origin is no longer in {fork['_folder_']}. Put it back there.")


def _fill(folder: Path, source: Run, checkpoint: Checkpoint, unscored: bool = False) -> None:
    """The source's history up to the checkpoint, and the checkpoint."""
    import pyarrow.compute as pc

    run, step, rows = Run(folder), pc.field("step"), {}
    for name in ("trace", "metrics", "histograms"):
        wanted = step <= checkpoint.step
        if name == "metrics":
            wanted &= ~pc.starts_with(pc.field("name"), "test/")
            if unscored:
                wanted &= (step < checkpoint.step) | ~pc.starts_with(pc.field("name"), "val/")
        table = run.table(name)
        if (history := source.table(name).read()) and (history := history.filter(wanted)):
            table.append(dict(zip(history.column_names, history.columns, strict=True)))
            table.flush()
        rows[name] = len(table)
    run.checkpoints.save(Checkpoint(checkpoint.state, checkpoint.progress | {"rows": rows}))
