"""How `train`, `fork` and `resume` start their work, and report how it ended."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runner import terminal
from runner.config.compose import Composer, RunConfig
from runner.config.overrides import Override
from runner.errors import ConfigError
from runner.own_code import search_in
from runner.runs.run import command_words

if TYPE_CHECKING:
    from runner.execute import Opening


def launch(
    composer: Composer, overrides: Sequence[Override], flags: argparse.Namespace, onednn: str = "1"
) -> int:
    """Train a new run, or with `-m` a sweep, and return the exit code."""
    if flags.multirun:
        from runner.sweep.start import start as start_sweep

        return start_sweep(composer, overrides, dry_run=flags.dry_run, onednn=onednn)
    request = composer.request(overrides)
    for key in (override.key for override in overrides if override.is_hydras):
        raise ConfigError(f"{key} only applies to a sweep's launcher. Runs go under output_dir.")
    if flags.dry_run:
        _check_inputs(request)
        words = command_words(request.config.get("fork"))
        terminal.show(terminal.command(*words, *composer.flags, *request.overrides))
        return 0
    if request.config["script"]:
        return script_and_report(request)

    from runner.experiment.start import start

    return fit_and_report(lambda cache: start(request, cache))


def _check_inputs(request: RunConfig) -> None:
    """Read the script or the data, unless that is a fork's, which its origin has read."""
    from runner.experiment.build import ProgramCache
    from runner.script.interpreter import compiled

    search_in(Path.cwd())
    if request.config["script"]:
        compiled(Path(request.config["script"]))
    elif "fork" not in request.config:
        ProgramCache().data(request.config)


def fit_and_report(opening: "Opening") -> int:
    """Train the run that `opening` opens, print how it ended, and return the exit code."""
    from runner.console.ending import summary
    from runner.execute import in_foreground

    run, signal = in_foreground(opening)
    if run:
        terminal.show(summary(run))
    if signal:
        return 128 + signal
    record = run.summary if run else {}
    return 3 if record.get("status") == "diverged" else 1 if record.get("model_error") else 0


def script_and_report(request: RunConfig, folder: Path | None = None) -> int:
    """The same for a script, whose own output is all that goes to standard output."""
    from runner.console.ending import summary
    from runner.script.foreground import restart_with_fixed_hashes, train_script

    restart_with_fixed_hashes()
    session, code = train_script(request, folder)
    if (top := session.top).holds(top.dir):
        for run in top.earlier():
            terminal.say(f"Earlier run: {terminal.short_path(run.dir)}, {run.summary['status']}")
        terminal.say(summary(top))
    elif code:
        switches = [k for k, v in request.config["args"].items() if v in ("true", "false")]
        hint = (
            f" A flag that takes no value goes in argv: 'argv=[--{switches[0]}]'."
            if switches
            else ""
        )
        terminal.say(f"error: The script exited with {code} before it trained anything.{hint}")
    return code
