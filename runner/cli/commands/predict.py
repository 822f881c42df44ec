"""`runner predict`."""

import argparse
import io
import math
import sys
from typing import Any

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, check_output, output_path, split_words
from runner.errors import ConfigError, listed
from runner.runs.find import find_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("run", metavar="RUN", help=f"{RUN_HELP}; or an exported model")
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a table, lines of text, an image or a folder of them, or .npy or .npz; "
        "for a generator, how many examples to make",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="how a table is written, such as data.date_order=dmy",
    )
    parser.add_argument(
        "--output",
        metavar="FILE",
        help="a .csv, .tsv, .parquet or .npz file, or .png for images that the model makes "
        "(default: standard output)",
    )
    parser.add_argument(
        "--keep",
        metavar="COLUMN",
        action="append",
        default=[],
        help="copy this column of the table to the output; may be repeated",
    )
    parser.add_argument(
        "--temperature",
        metavar="T",
        type=float,
        help="draw each next token at this temperature (default: 0, which takes the likeliest)",
    )
    parser.add_argument("--seed", metavar="N", type=int, help="for what is drawn (default: 0)")
    parser.add_argument("--checkpoint", help="best (the default), last or a step")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Write or print the predictions. Returns the exit code."""
    from runner.deploy import formats, output_files
    from runner.deploy.predict import predict

    output_dir, extra, overrides = split_words(arguments, arguments.overrides)
    if extra:
        raise ConfigError(f"Give one INPUT at a time. To write to {extra[0]}, put --output first.")
    file, model = terminal.expanded(arguments.input), terminal.expanded(arguments.run)
    output = None if arguments.output in (None, "-") else output_path(arguments.output)
    if output:
        check_output(output, output_files.SUFFIXES, file)
    if not (0 <= (arguments.temperature or 0) < math.inf and (arguments.seed or 0) >= 0):
        raise ConfigError("--temperature and --seed must be finite, and 0 or more.")
    exported = formats.holds_export(model)
    if exported and arguments.checkpoint:
        raise ConfigError(f"{model} holds one set of weights. Remove --checkpoint.")
    if not exported and model.suffix == ".keras" and not model.exists():
        raise ConfigError(f"There is no file {model}. Write it with `runner export`.")

    source = model if exported else find_run(arguments.run, output_dir)
    suffix = output.suffix.lower() if output else None
    columns, manifest = predict(
        source,
        file,
        arguments.checkpoint or "best",
        _dialect(overrides),
        arguments.keep,
        temperature=arguments.temperature,
        seed=arguments.seed,
        keep_shapes=suffix in output_files.SHAPED_SUFFIXES,
    )
    if output:
        if suffix == ".png":
            output_files.write_images(columns, manifest, output)
        else:
            output_files.write(columns, output)
        count = len(next(iter(columns.values())))
        terminal.say(f"Wrote {count:,} prediction{'s' * (count != 1)} to {output}.")
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # As in a file, whatever the locale.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        output_files.write_csv(columns, sys.stdout)
    return 0


def _dialect(overrides: list[str]) -> dict[str, Any]:
    """An exported model has no config, so the keys are checked one by one."""
    from runner.config.keys import convert, declared
    from runner.config.overrides import parse
    from runner.data.table.dialect import KEYS, from_config

    given = {}
    for override in parse(overrides):
        if override.key not in KEYS:
            raise ConfigError(
                f"{override.key} has no part in predicting. Set only: {listed(KEYS)}."
            )
        key = override.path[1]
        given[key] = convert(declared(override.key), override.key, override.value)
    return from_config(given)
