"""The command line. Each module in `commands` has `add_arguments(parser)` and `run(arguments)`.

Only the module of the command that was typed is imported, which keeps help and errors quick.
"""

import argparse
import errno
import importlib
import os
import re
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from runner import __version__, machine, terminal
from runner.errors import ConfigError, RunnerError, suggest
from runner.redaction import redact_text

COMMANDS = {
    "train": "Train one run, or a sweep with -m",
    "resume": "Continue a run or a sweep where it stopped",
    "fork": "Start a new run from a step of an old one, with other settings",
    "runs": "List runs with their status and main metric",
    "compare": "Rank configurations over their seeds",
    "diagnose": "Say what the gradients did, and what to try",
    "evaluate": "Score a checkpoint",
    "predict": "Make predictions for new data",
    "export": "Write a model that loads without this package",
    "gradcam": "Show where a convolutional classifier looks",
    "clean": "Free the space of checkpoints that runs no longer need",
    "init": "Write a small project with its own model, data and conf/",
    "sync": "Send MLflow whatever it lacks of these runs",
    "ui": "Open the MLflow UI on this project's runs",
    "list": "List the choices of each config group",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    terminal.show_warnings()
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except RunnerError as error:
        terminal.say(f"error: {redact_text(str(error))}")
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has gone, as in `runner runs | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        terminal.say("error: The disk is full. Free some space; `runner resume` continues a run.")
        return 1


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["--version"]:
        print(f"runner {__version__}")
        return 0
    if not words or words[0] in ("-h", "--help"):
        print(_help())
        return 0
    machine.refuse_windows()
    name, *rest = words
    if name not in COMMANDS:
        advice = (
            f"Did you mean `{terminal.command('train', *words)}`?"
            if "=" in name
            else suggest(name, COMMANDS)
        )
        raise ConfigError(f"There is no command {name!r}. {advice}")
    if name not in ("train", "fork"):  # The key that said where runs go also finds them.
        rest = [re.sub("^output_dir=", "--output-dir=", word) for word in rest]
    return int(_module(name).run(parser_of(name).parse_intermixed_args(rest)))


def parser_of(name: str) -> argparse.ArgumentParser:
    """The parser of one command's arguments."""
    parser = _Parser(
        prog=f"runner {name}",
        description=COMMANDS[name] + ".",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _module(name).add_arguments(parser)
    return parser


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"runner.cli.commands.{name}")


def _help() -> str:
    return f"""\
usage: runner COMMAND [ARGUMENT ...]

Config-driven TensorFlow experiments, recorded in MLflow.

commands:
{terminal.table(COMMANDS.items(), "  ")}

examples:
  runner train optimizer=adam clip=global_norm
  runner train -m optimizer=adam,sgd clip=none,global_norm
  runner ui

`runner COMMAND --help` says more, and `runner --version` gives the version."""
