"""`runner resume` of a sweep."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.config import SWEEP_SECTIONS, Config, rules
from runner.config.compose import Composer, RunConfig, with_sweep_settings
from runner.config.keys import declared
from runner.config.older import upgraded
from runner.config.overrides import Override, parse
from runner.config.plan import planned
from runner.config.resume import LENGTHS, continued, differences
from runner.config.stored import relocated
from runner.errors import ConfigError, listed
from runner.experiment.effect import check_rate, goes_on
from runner.experiment.fork.config import ForkComposer
from runner.experiment.start import was_built
from runner.redaction import FROM_ENV, HIDDEN, redact, redact_override
from runner.runs.run import Run, Sweep
from runner.script.request import changed as changed_script
from runner.sweep.axes import Interval, axis
from runner.sweep.checks import check_data, check_models
from runner.sweep.executors import choose_executor
from runner.sweep.folder import ENDED, job_summary, status
from runner.sweep.jobs import Job, Jobs
from runner.sweep.runner import SweepRunner, make_queue
from runner.sweep.space import Space, refuse_swept_settings
from runner.tracking.uploader import Uploader

# What may change on resume, beside what a single run allows.
SETTINGS = ("sweep.", "search.trials", "hydra")


def resume(sweep: Sweep, overrides: Sequence[Override], *, retry_failed: bool = False) -> int:
    """Run what is left of a sweep, and return the exit code.

    Jobs that were planned keep their stored configs. New ones are composed as the first were.
    """
    refuse_swept_settings(overrides)
    with Uploader() as uploader, sweep.owned():
        record, jobs = sweep.summary, Jobs(sweep)
        for run in sweep.runs():
            job_summary(run.dir)  # A damaged one is named before anything has changed.
        project = sweep.project_dir
        composer = _composer(sweep, project)
        typed = _with_launcher(parse(record["overrides"], sweep=True), overrides)
        settings = with_sweep_settings(upgraded(record["settings"]), _settings(overrides))
        changes = _changes(record["changes"], overrides)
        seeds = _seeds(overrides, composer)

        def space() -> Space:
            return Space(composer, typed, settings["search"], project, record["format"])

        def changed(job: Job) -> Job:
            config = _changed(job.request.config, changes) | {"output_dir": str(sweep.dir.parent)}
            return replace(job, request=replace(job.request, config=config))

        known = jobs.all or [Job.numbered(0, space().checked_requests()[0])]
        sample, *_ = map(changed, known)  # All of them, so that a bad change is refused now.
        unfinished = [job for job in jobs.all if _goes_on(jobs.folder(job), changes, retry_failed)]
        for job in unfinished if any(item.key in LENGTHS for item in overrides) else ():
            _check_length(job, jobs.folder(job), changes)
        repeats = space().repeats([job.request for job in known], seeds) if seeds else []
        executor = choose_executor(composer, typed, settings, project, record["onednn"])
        if settings["search"]["kind"] == "grid":  # A search repeats only its finished trials.
            unfinished += filter(None, map(jobs.add, repeats))
        seeds = list(dict.fromkeys([*record["seeds"], *seeds]))
        queue = make_queue(jobs, unfinished, settings["search"], seeds, space)
        if not queue and (idle := _new_training_keys(record["changes"], changes, known[0])):
            raise ConfigError(
                f"Every job has ended, so {listed(idle)} would have no effect. To go on, add "
                "seeds, or raise train.steps, or the patience that stopped them."
            )
        with closing(executor):
            if queue:
                upcoming = [changed(job) for job in unfinished] or [sample]
                executor.start([job.request.config for job in upcoming], len(queue))
                check_data(upcoming)
                unbuilt = [job for job in upcoming if not was_built(jobs.folder(job))]
                check_models(executor, unbuilt, sweep.dir, settings["search"])
            sweep.update(
                overrides=[redact_override(item.text) for item in typed],
                settings=redact(settings),
                seeds=seeds,
                changes=[redact_override(item.text) for item in changes],
            )
            return SweepRunner(jobs, queue, sample.request.config, uploader, changes).run(executor)


def _goes_on(folder: Path, changes: Sequence[Override], retry_failed: bool) -> bool:
    if (now := status(folder)) == "finished" and changes:
        return goes_on(Run(folder), continued(Run(folder).config, changes))
    return now not in ENDED or (now == "failed" and retry_failed)


def _composer(sweep: Sweep, project: Path) -> Composer:
    record = sweep.summary
    paths = relocated(record["config_dirs"], Path(record["project_dir"]), project, if_exists=True)
    folders = [Path(path) for path in paths]
    if base := record.get("base"):
        return ForkComposer(sweep.open_config(base), folders)
    return Composer(folders, record["config_name"])


def _check_length(job: Job, folder: Path, changes: Sequence[Override]) -> None:
    """Refuse a length that a job is already past, or whose added steps would be at rate 0."""
    if was_built(folder):
        stored, step = Run(folder).config, Run(folder).summary["step"]
    elif job.request.config["train"]["epochs"] is None:  # Else its length depends on its data.
        stored, step = planned(job.request.config, None), 0
    else:
        return
    config = continued(stored, changes)
    if step > (steps := config["train"]["steps"]):
        raise ConfigError(
            f"Job {job.name} is at step {step:,}, past train.steps={steps}. Give a larger number."
        )
    check_rate(stored, config, "runner train -m …")


def _new_training_keys(stored: list[str], changes: Sequence[Override], job: Job) -> list[str]:
    """The keys that this resume would be the first to change in how a job trains."""
    changed = differences(job.request.config, _changed(job.request.config, changes))
    keys = [change.key for change in changes if change.text not in stored]
    return [key for key in keys if key in changed and declared(key).identifies]


def _settings(overrides: Sequence[Override]) -> list[Override]:
    for item in overrides:
        if item.path[0] in SWEEP_SECTIONS and not item.key.startswith(SETTINGS):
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
        if item.key == "seed" or item.key.startswith(SETTINGS):
            continue
        if item.is_sweep:
            raise ConfigError(
                f"Only seeds can be added to a sweep. For {item.key}, start a new one."
            )
        if item.key.endswith("path") and isinstance(item.value, str) and "${" not in item.value:
            # Workers run elsewhere.
            item = parse([f"{item.key}={rules.PATH.convert(item.value)}"])[0]
        for replaced in LENGTHS if item.key in LENGTHS else [item.key]:
            changes.pop(replaced, None)
        changes[item.key] = item
    return list(changes.values())


def _changed(config: Config, changes: Sequence[Override]) -> Config:
    """Refuses a change that would rewrite the past, and a secret that was not given again."""
    if config["script"]:
        return changed_script(RunConfig(config, []), changes).config
    has_secrets = HIDDEN in repr(config) or FROM_ENV in repr(config)
    return continued(config, changes) if changes or has_secrets else config


def _seeds(overrides: Sequence[Override], composer: Composer) -> list[Any]:
    seeds = []
    for item in (axis(item, composer.catalog) for item in overrides if item.key == "seed"):
        if isinstance(item, Interval):
            raise ConfigError("List the seeds to add, as in seed=3,4 or 'seed=range(5)'.")
        seeds += [value.value for value in item.values]
    return seeds
