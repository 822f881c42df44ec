"""Runs every combination of the swept values, one job after another."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser import types

from runner import terminal
from runner.config.compose import Composer, Request
from runner.config.overrides import Override, parse, parser
from runner.config.resume import identity
from runner.redaction import redact_override
from runner.store.folder import folder_name
from runner.store.run import Sweep


def start(composer: Composer, overrides: Sequence[Override], *, dry_run: bool) -> int:
    from runner.launch.display import Console
    from runner.launch.launcher import Launcher
    from runner.tracking.uploader import Uploader

    combinations = itertools.product(*(_values(override) for override in overrides))
    requests = [composer.request(combination, drop=True) for combination in combinations]
    jobs: list[Request] = list({identity(request.config): request for request in requests}.values())
    if dry_run:
        terminal.show("\n".join(terminal.command("train", *job.overrides) for job in jobs))
        return 0
    config = jobs[0].config
    record = {"name": config["name"], "overrides": [redact_override(o.text) for o in overrides]}
    sweep = Sweep.create(
        Path(config["output_dir"], folder_name(config["name"], "sweep-")), record, {}
    )
    with Uploader() as uploader, sweep.owned():
        launcher = Launcher(Console(), uploader)
        uploader.watch(sweep.dir, config)
        for index, job in enumerate(jobs):
            launcher.train(job, sweep.dir / f"{index:03d}")
        sweep.update(status="finished")
    return 0


def _values(override: Override) -> list[Override]:
    if not isinstance(override.value, types.Sweep):
        return [override]
    values = parser().parse_override(override.text).sweep_string_iterator()
    return parse(f"{override.prefix}{override.key}={value}" for value in values)
