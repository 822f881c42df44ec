"""Trains one script in this process, and waits for MLflow."""

import os
import sys
from pathlib import Path

from runner.config.compose import RunConfig
from runner.script.session import Session
from runner.tracking.uploader import Uploader


def train_script(request: RunConfig, folder: Path | None = None) -> tuple[Session, int]:
    """Run a script to its end. Return its session and its exit code."""
    session = Session(request, folder)
    with Uploader() as uploader:
        uploader.preload(request.config)
        session.on_change = lambda changed: uploader.watch(changed, request.config)
        return session, session.run()


def restart_with_fixed_hashes() -> None:
    """Start the `runner` command again so that a set of strings has the same order every time.

    Call it before anything is written. Python reads the setting only as it starts.
    """
    main = Path(sys.argv[0])
    is_command = main.name == "runner" or main.parts[-2:] == ("runner", "__main__.py")
    if is_command and "PYTHONHASHSEED" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
