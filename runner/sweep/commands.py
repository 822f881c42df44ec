"""`runner train -m`, and `runner resume` of a sweep."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner import terminal
from runner.build import components
from runner.build.workshop import Workshop
from runner.config import Config, rules
from runner.config.compose import SWEEP_SECTIONS, Composer, with_sweep_settings
from runner.config.overrides import Override, parse
from runner.config.resume import SITTING, continued
from runner.errors import ConfigError
from runner.redaction import HIDDEN, redact, redact_override
from runner.store.folder import folder_name
from runner.store.run import Sweep
from runner.sweep.axes import Interval, axis
from runner.sweep.conductor import Conductor
from runner.sweep.jobs import Job, Jobs
from runner.sweep.space import Space, refuse_swept_settings, sweep_identity
from runner.sweep.venue import Venue
from runner.tracking.uploader import Uploader

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
# What may change on resume, beside what a single run allows.
_SETTINGS = ("sweep.", "search.trials", "hydra")


def start(composer: Composer, overrides: Sequence[Override], *, dry_run: bool) -> int:
    """Nothing is written until every job has been checked."""
    overrides = [*_preset_axes(composer, overrides), *overrides]
    refuse_swept_settings(overrides)
    settings = composer.sweep_settings([item for item in overrides if not item.is_sweep])
    search, project = settings["search"], Path.cwd()
    environment = {_ONEDNN: os.environ.get(_ONEDNN, "1")}
    venue = Venue(composer, overrides, settings, project, environment)
    space = Space(composer, overrides, search, project)
    requests = space.checked_requests()
    checked = [Job.numbered(number, request) for number, request in enumerate(requests)]
    if dry_run:
        _check_data(checked)
        _list(space, checked, search)
        return 0

    config, identity = requests[0].config, sweep_identity(requests, search, space.seeds)
    folder = Path(config["output_dir"], folder_name(space.name, "sweep-"))
    if Sweep.holds(folder):
        return _continue_named(Sweep(folder), identity, overrides)
    if folder.exists():
        raise ConfigError(f"{terminal.short_path(folder)} is not a sweep. Choose another name.")
    planned = checked if space.is_grid else []
    count = len(planned) or search["trials"]
    with Uploader() as uploader, venue:
        workers = venue.open(checked, count)
        uploader.warm_up(config)
        # Workers load TensorFlow first, so a missing file is refused sooner from here.
        if venue.launcher or venue.is_local:
            _check_data([job for job in checked if job.request.config["data"].get("path")])
        venue.check(checked)
        record = {
            "name": space.name,
            "overrides": [redact_override(item.text) for item in overrides],
            "identity": identity,
            "jobs": count,
            **({"metric": search["metric"]} if search.get("metric") else {}),
            "settings": redact(settings),
            "seeds": space.seeds[1:],
            "changes": [],
            "project_dir": str(project),
            "config_dirs": [str(path) for path in composer.catalog.user_folders],
            "config_name": composer.config_name,
            "onednn": environment[_ONEDNN],
        }
        sweep = Sweep.create(folder, record, {job.file: job.to_text() for job in planned})
        with sweep.owned():
            conductor = Conductor(Jobs(sweep, planned), config, uploader)
            agenda = conductor.agenda(list(planned), lambda: space)
            return conductor.run(agenda, venue, workers)


def resume(sweep: Sweep, overrides: Sequence[Override], *, retry_failed: bool = False) -> int:
    """Jobs that were planned keep their stored configs. New ones are composed as the first were."""
    refuse_swept_settings(overrides)
    with Uploader() as uploader, sweep.owned():
        record, jobs = sweep.summary, Jobs(sweep)
        project = Path(record["project_dir"])
        project = project if project.is_dir() else Path.cwd()
        composer = Composer([Path(path) for path in record["config_dirs"]], record["config_name"])
        typed = _with_launcher(parse(record["overrides"], sweep=True), overrides)
        settings = with_sweep_settings(record["settings"], _settings(overrides))
        environment = {_ONEDNN: os.environ.get(_ONEDNN, record["onednn"])}
        venue = Venue(composer, typed, settings, project, environment)
        kept = [item for item in typed if item.key != "output_dir"]
        here = parse([f"output_dir={sweep.dir.parent}"] if len(kept) < len(typed) else [])

        def space() -> Space:
            return Space(composer, [*kept, *here], settings["search"], project)

        samples = jobs.all or [Job.numbered(0, space().checked_requests()[0])]
        changes = _changes(record["changes"], overrides)
        configs = [_changed(job.request.config, changes) for job in samples]
        seeds = _seeds(overrides, composer)
        is_grid = settings["search"]["kind"] == "grid"
        if seeds:
            repeats = space().repeats([job.request for job in samples], seeds)
            for request in repeats if is_grid else []:
                jobs.add(request)
        sweep.update(
            overrides=[redact_override(item.text) for item in typed],
            settings=redact(settings),
            seeds=list(dict.fromkeys([*record["seeds"], *seeds])),
            changes=[redact_override(item.text) for item in changes],
        )
        conductor = Conductor(
            jobs, configs[0] | {"output_dir": str(sweep.dir.parent)}, uploader, changes
        )
        agenda = conductor.agenda(conductor.unfinished(retry_failed=retry_failed), space)
        with venue:
            changed = [
                Job(job.name, replace(job.request, config=c))
                for job, c in zip(samples, configs, strict=False)
            ]
            workers = venue.open(changed, agenda.left()) if agenda.left() else None
            return conductor.run(agenda, venue, workers)


def _continue_named(sweep: Sweep, identity: str, overrides: Sequence[Override]) -> int:
    if sweep.summary["identity"] != identity:
        folder = terminal.short_path(sweep.dir)
        raise ConfigError(
            f"{folder} is another sweep: {' '.join(sweep.summary['overrides'])}. "
            "Choose another name, or continue that one with "
            f"`{terminal.command('resume', folder)}`."
        )
    again = [
        item
        for item in overrides
        if item.key.startswith((*_SETTINGS, *SITTING)) or redact_override(item.text) != item.text
    ]
    return resume(sweep, [item for item in again if item.key != "output_dir"])


def _preset_axes(composer: Composer, overrides: Sequence[Override]) -> list[Override]:
    """Hydra's way to keep a sweep in a file: `hydra.sweeper.params`. The command line beats it."""
    presets = [item for item in overrides if item.key == "experiment" and not item.is_sweep]
    if not presets and composer.config_name == "config":
        return []
    params = composer.hydra_config(presets).hydra.sweeper.get("params") or {}
    found = parse((f"{key}={value}" for key, value in params.items()), sweep=True)
    return [item for item in found if item.key not in {typed.key for typed in overrides}]


def _check_data(jobs: Sequence[Job]) -> None:
    components.search_in(Path.cwd())
    workshop = Workshop()
    for job in sorted(jobs, key=lambda job: json.dumps(job.request.config["data"])):
        workshop.data(job.request.config)


def _list(space: Space, checked: Sequence[Job], search: Config) -> None:
    if space.is_grid:
        terminal.show("\n".join(terminal.command("train", *j.request.overrides) for j in checked))
        terminal.say(f"{len(checked)} job{'s' * (len(checked) > 1)}.")
        return
    terminal.show(f"{search['trials']} trials of search={search['kind']} over:")
    terminal.show(terminal.table(space.describe(), "  "))


def _settings(overrides: Sequence[Override]) -> list[Override]:
    for item in overrides:
        if item.path[0] in SWEEP_SECTIONS and not item.key.startswith(_SETTINGS):
            raise ConfigError(f"{item.key} can't change on resume. Start a new sweep.")
    return [item for item in overrides if item.path[0] in SWEEP_SECTIONS]


def _with_launcher(stored: list[Override], new: Sequence[Override]) -> list[Override]:
    """The stored command, with Hydra's new keys. Another launcher has none of the old one's."""
    hydras = [item for item in new if item.is_hydras]
    replaced = {item.key for item in hydras}
    if "hydra/launcher" in replaced:
        replaced |= {item.key for item in stored if item.is_hydras}
    return [*(item for item in stored if item.key not in replaced), *hydras]


def _changes(stored: list[str], overrides: Sequence[Override]) -> list[Override]:
    """What resumes have changed in every job, this one included."""
    changes = {item.key: item for item in parse(stored)}
    for item in overrides:
        if item.key == "seed" or item.key.startswith(_SETTINGS):
            continue
        if item.is_sweep:
            raise ConfigError(
                f"Only seeds can be added to a sweep. For {item.key}, start a new one."
            )
        if item.key.endswith("path") and isinstance(item.value, str):  # Workers run elsewhere.
            item = parse([f"{item.key}={rules.PATH.convert(item.value)}"])[0]
        changes.pop(item.key, None)
        changes[item.key] = item
    return list(changes.values())


def _changed(config: Config, changes: Sequence[Override]) -> Config:
    """Refuses a change that would rewrite the past, and a secret that was not given again."""
    return continued(config, changes) if changes or HIDDEN in repr(config) else config


def _seeds(overrides: Sequence[Override], composer: Composer) -> list[Any]:
    seeds = []
    for item in (axis(item, composer.catalog) for item in overrides if item.key == "seed"):
        if isinstance(item, Interval):
            raise ConfigError("List the seeds to add, as in seed=3,4 or 'seed=range(5)'.")
        seeds += [value.value for value in item.values]
    return seeds
