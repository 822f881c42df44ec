"""Gives the fork of a script its first state: its origin's, as far as its overrides leave it."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict

from runner.config.compose import RunConfig
from runner.errors import ConfigError
from runner.runs.run import Run
from runner.store.files import read_json

_STAGING = ".replay"


def fill(top: Run, request: RunConfig) -> None:
    """Make a new folder that of a script which was interrupted at the fork's step.

    The replay has a process of its own, since a script can't be run twice in one.
    """
    for leftover in top.dir.glob("*/"):  # Of a try that was killed.
        shutil.rmtree(leftover)
    staging = top.dir / _STAGING
    done = subprocess.run(
        [sys.executable, "-P", "-m", "runner.script.migrate", str(staging)],
        input=json.dumps(asdict(request)),
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    if done.returncode:
        shutil.rmtree(staging, ignore_errors=True)
        raise ConfigError(done.stdout.strip() or "The replay up to the fork's step failed.")
    own, record = top.summary, read_json(staging / Run.record_file)
    record |= {key: own[key] for key in ("run_id", "created", "name", "overrides", "flags")}
    record["script"]["identity"] = own["script"]["identity"]
    for entry in staging.glob("[!.]*"):
        if entry.name not in (Run.record_file, "config.yaml"):
            entry.rename(top.dir / entry.name)
    top.update(**record)
    shutil.rmtree(staging)
