"""`runner train -m` and `runner fork -m`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import cast

from omegaconf import OmegaConf

from runner import terminal
from runner.config import Config, key_of
from runner.config.compose import Composer
from runner.config.keys import declared
from runner.config.overrides import Override, parse
from runner.config.resume import as_recorded
from runner.errors import ConfigError
from runner.experiment.fork.config import ForkComposer
from runner.redaction import redact, redact_override
from runner.runs.run import Sweep, command_words
from runner.store.folder import folder_name
from runner.sweep.checks import check_data, check_models
from runner.sweep.executors import choose_executor
from runner.sweep.executors.base import ONEDNN
from runner.sweep.jobs import Job, Jobs, origins, pinned
from runner.sweep.resume import SETTINGS, resume
from runner.sweep.runner import SweepRunner, make_queue
from runner.sweep.space import Space, refuse_swept_settings
from runner.tracking.uploader import Uploader


def start(
    composer: Composer, overrides: Sequence[Override], *, dry_run: bool, onednn: str = "1"
) -> int:
    """Run a sweep, and return the exit code. Nothing is written until every job is checked."""
    overrides = [*_preset_axes(composer, overrides), *overrides]
    refuse_swept_settings(overrides)
    settings = composer.sweep_settings([item for item in overrides if not item.is_sweep])
    search, project = settings["search"], Path.cwd()
    executor = choose_executor(composer, overrides, settings, project, onednn)
    space = Space(composer, overrides, search, project)
    requests = space.checked_requests()
    config, identity = requests[0].config, space.identity(requests, search)
    folder = Path(config["output_dir"], folder_name(space.name, "sweep-"))
    if Sweep.holds(folder) and not dry_run:
        record, now = Sweep(folder).summary, Sweep(folder).project_dir
        recorded = [as_recorded(request, record, now) for request in requests]
        return _continue_named(Sweep(folder), space.identity(recorded, search), overrides)
    folders = origins(requests)
    checked = [Job.numbered(n, pinned(request, folders)) for n, request in enumerate(requests)]
    if dry_run:
        check_data(checked)
        _list(space, checked, search, composer.flags)
        return 0

    if folder.exists():
        raise ConfigError(f"{terminal.short_path(folder)} is not a sweep. Choose another name.")
    planned = checked if space.is_grid else []
    count = len(planned) or search["trials"]
    with Uploader() as uploader, closing(executor):
        executor.start([job.request.config for job in checked], count)
        uploader.preload(config)
        check_data(checked)
        check_models(executor, checked, folder, search)
        record = {
            "name": space.name,
            "overrides": [redact_override(item.text) for item in overrides],
            "flags": composer.flags,
            "identity": identity,
            "jobs": count,
            **({"metric": search["metric"]} if search.get("metric") else {}),
            "settings": redact(settings),
            "seeds": space.seeds[1:],
            "changes": [],
            "origins": folders,
            "project_dir": str(project),
            "config_dirs": [str(path) for path in composer.catalog.user_folders],
            "config_name": composer.config_name,
            "onednn": executor.environment[ONEDNN],
            **({"base": redact(composer.base)} if isinstance(composer, ForkComposer) else {}),
        }
        sweep = Sweep.create(folder, record, {job.file: job.to_text() for job in planned})
        with sweep.owned():
            jobs = Jobs(sweep, planned)
            queue = make_queue(jobs, list(planned), search, space.seeds[1:], lambda: space)
            return SweepRunner(jobs, queue, config, uploader).run(executor)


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
        if item.key.startswith(SETTINGS)
        or not declared(item.key).identifies
        or redact_override(item.text) != item.text
    ]
    return resume(sweep, [item for item in again if item.key != "output_dir"])


def _preset_axes(composer: Composer, overrides: Sequence[Override]) -> list[Override]:
    """Hydra's way to keep a sweep in a file: `hydra.sweeper.params`. The command line beats it."""
    presets = [item for item in overrides if item.key == "experiment" and not item.is_sweep]
    if not presets and not composer.config_name:
        return []
    if not (params := composer.hydra_config(presets).hydra.sweeper.get("params")):
        return []
    texts = []
    for key, written in cast(Config, OmegaConf.to_container(params)).items():
        # Overrides are stored, so an option that may hold a secret is left for its job to resolve.
        may_be_secret = "." in key and declared(key_of(key)).rule.is_open
        texts.append(f"{key}={written if may_be_secret else params[key]}")
    found = parse(texts, sweep=True)
    return [item for item in found if item.key not in {typed.key for typed in overrides}]


def _list(space: Space, checked: Sequence[Job], search: Config, flags: Sequence[str]) -> None:
    if space.is_grid:
        for job in checked:
            words = command_words(job.request.config.get("fork"))
            terminal.show(terminal.command(*words, *flags, *job.request.overrides))
        terminal.say(f"{len(checked)} job{'s' * (len(checked) > 1)}.")
        return
    terminal.show(f"{search['trials']} trials of search={search['kind']} over:")
    terminal.show(terminal.table(space.describe(), "  "))
