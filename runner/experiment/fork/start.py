"""The first state of a fork, and a folder that holds all it needs to outlive its origin."""

import contextlib
import json
import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from runner.config import Config
from runner.config.keys import declared
from runner.config.resume import differences
from runner.errors import ConfigError, listed
from runner.experiment import origin, runtime
from runner.experiment.build import Experiment, ProgramCache
from runner.experiment.data import check_unchanged
from runner.experiment.fork.migrate import check_fit, migrate_state
from runner.experiment.load import load_task
from runner.experiment.replay import rewind
from runner.experiment.replay.reproduction import Reproduction
from runner.runs.run import Run, Sweep
from runner.store.checkpoints import Checkpoint
from runner.store.files import read_json, to_json

log = logging.getLogger(__name__)

# In a sweep of forks: the origin as it was at the step, so that one job replays it for all.
_COPY = ".origin"
_FILES = ("config.yaml", origin.SPEC_FILE, origin.ORIGIN_FILE)


class Fork:
    """Makes a fork's first state: `replay` the origin, `migrate` its state, and `fill` a folder.

    `config` has a section `fork`, and `parent` is the folder that will hold the new run.
    """

    def __init__(self, cache: ProgramCache, config: Config, parent: Path) -> None:
        self._cache, self.asked, self._step = cache, config, config["fork"]["step"]
        self._copy = parent / _COPY if Sweep.holds(parent) else None
        self._source = Run(self._copy) if self._copy and Run.holds(self._copy) else located(config)
        # The origin may have been resumed with other threads since a sweep planned this fork.
        threads = config["fork"]["_threads_"] if config["threads"] == "auto" else config["threads"]
        self.config = rewind.config_to_rebuild(self._source, config | {"threads": threads})

    def check(self) -> Experiment:
        """Refuse what can't work, before the wait for a replay."""
        source, data = self._source, self._cache.data(self.config)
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
        experiment = self._cache.assemble(self.config)
        if experiment.steps < self._step:
            raise ConfigError(
                f"The fork would end at step {experiment.steps:,}. Its length counts from the "
                f"origin's first step, so train.steps must be at least {self._step}."
            )
        idle = [key for key in self._changes(experiment) if not declared(key).resumable]
        if idle and experiment.steps == self._step == source.config["train"]["steps"]:
            raise ConfigError(
                f"Step {self._step:,} is the origin's last, so {listed(idle, 3)} would have no "
                f"effect. Add a train.steps above {self._step}, or give an earlier --step."
            )
        if checkpoint := source.checkpoints.nearest(self._step):
            from runner.experiment.edits import was_edited

            check_fit(checkpoint.state, source.config, experiment)
            if was_edited(checkpoint):
                load_task(source, checkpoint.step)  # It refuses a model that computes otherwise.
        return experiment

    def replay(self) -> None:
        """Bring back the origin's state after the step."""
        self.check()
        replayed = self._shared_replay(self._copy) if self._copy else self._replay()
        self._checkpoint, self._reproduction = replayed
        if not self._reproduction.reproduced:
            log.warning("%s The fork starts from the replayed state.", self._reproduction.text())

    def migrate(self, experiment: Experiment) -> dict[str, Any]:
        """Fit that state to the fork's fresh experiment. Return what its summary must add."""
        self._checkpoint, kept = migrate_state(self._checkpoint, self._source.config, experiment)
        self._ends_there = experiment.steps == self._step  # It will validate that step for itself.
        record = {
            "origin": self.config["fork"]["origin"],
            "run_id": self.config["fork"]["_run_id_"],
            "step": self._step,
            "replay": self._reproduction.to_json(),
            "changed": self._changes(experiment),
            "kept": [label for label in kept if kept[label]],
            "reset": [label for label in kept if not kept[label]],
        }
        return {"step": self._step, "fork": record}

    def fill(self, folder: Path) -> None:
        """Write the origin's history and the fork's first checkpoint."""
        _fill(folder, self._source, self._checkpoint, self._ends_there)

    def _changes(self, experiment: Experiment) -> dict[str, tuple[object, object]]:
        then, now = self._source.config, rewind.as_asked(experiment.config, self.asked)
        changes = differences(_spelled_out(then, now), _spelled_out(now, then))
        own = (key for key in changes if not key.startswith(("name", "fork")))
        return {key: changes[key] for key in own if declared(key).identifies}

    def _replay(self) -> tuple[Checkpoint, Reproduction]:
        source, step = self._source, self._step
        if (checkpoint := source.checkpoints.nearest(step)) and checkpoint.step == step:
            return checkpoint, Reproduction(step, step)
        experiment = rewind.prepare(self._cache, source, self.asked)
        checkpoint, reproduction = rewind.rewind(experiment, source, step)
        if name := experiment.loop.state.not_finite(checkpoint.state):
            raise ConfigError(
                f"After step {step:,}, {name} was no longer finite. Fork from an earlier step; "
                "`runner diagnose` says where the trouble began."
            )
        return checkpoint, reproduction

    def _shared_replay(self, copy: Path) -> tuple[Checkpoint, Reproduction]:
        with FileLock(copy.with_name(f"{_COPY}.lock")):
            if not Run.holds(copy):
                source, (checkpoint, reproduction) = self._source, self._replay()
                record = source.summary | {"reproduction": asdict(reproduction)}
                there = [name for name in _FILES if (source.dir / name).exists()]
                files = {name: (source.dir / name).read_text("utf-8") for name in there}
                Run.create(copy, record, files, lambda to: _fill(to, source, checkpoint))
        self._source = run = Run(copy)
        return run.checkpoints.read(self._step), Reproduction(**run.summary["reproduction"])


def _spelled_out(config: Config, other: Config) -> Config:
    """A role that has a section of its own in `other` has the top-level one in `config`."""
    roles = {
        role: {key: config[key] for key in sections} | config["roles"].get(role, {})
        for role, sections in other["roles"].items()
    }
    return config | {"roles": config["roles"] | roles}


def located(config: Config) -> Run:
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
            wanted &= ~pc.match_substring_regex(pc.field("name"), "^(best/)?test/")
            if unscored:
                wanted &= (step < checkpoint.step) | ~pc.starts_with(pc.field("name"), "val/")
        table = run.table(name)
        if (history := source.table(name).read()) and (history := history.filter(wanted)):
            table.append(dict(zip(history.column_names, history.columns, strict=True)))
            table.flush()
        rows[name] = len(table)
    run.checkpoints.save(replace(checkpoint, progress=checkpoint.progress | {"rows": rows}))
