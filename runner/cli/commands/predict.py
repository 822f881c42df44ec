"""`runner predict`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, split_words
from runner.errors import ConfigError, listed
from runner.store.find import find_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=f"{RUN_HELP}; or an exported model")
    parser.add_argument(
        "input", metavar="INPUT", help="a table, a picture or a folder of them, or .npy or .npz"
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="how a table is written, such as data.date_order=dmy",
    )
    parser.add_argument(
        "--output", metavar="FILE", help="a .csv, .tsv or .parquet file (default: standard output)"
    )
    parser.add_argument(
        "--keep",
        metavar="COLUMN",
        action="append",
        default=[],
        help="copy this column of the table to the output; may be repeated",
    )
    parser.add_argument("--checkpoint", help="best (the default), last or a step")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    from runner.deploy import formats, sheets
    from runner.deploy.predict import predict

    output_dir, extra, overrides = split_words(arguments, arguments.overrides)
    if extra:
        raise ConfigError(f"Give one INPUT at a time. To write to {extra[0]}, put --output first.")
    file, model = Path(arguments.input).expanduser(), Path(arguments.run).expanduser()
    output = None if arguments.output in (None, "-") else Path(arguments.output).expanduser()
    if output and (output.suffix.lower() not in sheets.SUFFIXES or output.is_dir()):
        raise ConfigError(
            f"--output must be a file that ends in one of: {listed(sheets.SUFFIXES)}."
        )
    if output and output.exists() and file.exists() and output.samefile(file):
        raise ConfigError(f"--output would overwrite the input, {file}. Choose another file.")
    exported = formats.holds_export(model)
    if exported and arguments.checkpoint:
        raise ConfigError(f"{model} holds one set of weights. Remove --checkpoint.")
    if not exported and model.suffix == ".keras" and not model.exists():
        raise ConfigError(f"There is no file {model}. Write it with `runner export`.")

    source = model if exported else find_run(arguments.run, output_dir)
    columns = predict(
        source, file, arguments.checkpoint or "best", _dialect(overrides), arguments.keep
    )
    if output:
        sheets.write(columns, output)
        count = len(next(iter(columns.values())))
        terminal.say(f"Wrote {count:,} prediction{'s' * (count != 1)} to {output}.")
    else:
        sheets.write_text(columns, sys.stdout)
    return 0


def _dialect(overrides: list[str]) -> dict[str, Any]:
    """An exported model has no config, so the keys are checked one by one."""
    from runner.config.overrides import parse
    from runner.config.schema import SCHEMA, convert
    from runner.data.table.dialect import KEYS, from_config

    given = {}
    for override in parse(overrides):
        if override.key not in KEYS:
            raise ConfigError(
                f"{override.key} has no part in predicting. Set only: {listed(KEYS)}."
            )
        key = override.path[1]
        given[key] = convert(SCHEMA["data"][key], override.key, override.value)
    return from_config(given)
