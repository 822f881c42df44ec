"""`runner predict`."""

import argparse
import io
import math
import sys
from typing import Any

from runner import terminal
from runner.analysis.wording import counted
from runner.cli.common import CHECKPOINT_HELP, RUN_HELP, add_output_dir, check_output, output_path
from runner.errors import ConfigError, listed
from runner.runs.find import find_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("run", metavar="RUN", help=f"{RUN_HELP}; or an exported model")
    add(
        "input",
        metavar="INPUT",
        help="a table, lines of text, an image or a folder of them, or .npy or .npz; "
        "for a generator, how many examples to make",
    )
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as data.date_order=dmy")
    add(
        "--output",
        metavar="FILE",
        help="a .csv, .tsv, .parquet or .npz file, or .png for images that the model makes "
        "(default: standard output)",
    )
    add(
        "--keep",
        metavar="COLUMN",
        action="append",
        default=[],
        help="copy this column of the table to the output; may be repeated",
    )
    add(
        "--temperature",
        metavar="T",
        type=float,
        help="draw each next token at this temperature (default: 0, which takes the likeliest)",
    )
    add("--seed", metavar="N", type=int, help="for what is drawn (default: 0)")
    add("--checkpoint", help=CHECKPOINT_HELP)
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Write or print the predictions. Returns the exit code."""
    from runner.deploy import formats, output_files
    from runner.deploy.predict import predict

    for word in (word for word in arguments.overrides if "=" not in word):
        raise ConfigError(f"Give one INPUT at a time. To write to {word}, put --output first.")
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

    source = model if exported else find_run(arguments.run, arguments.output_dir)
    suffix = output.suffix.lower() if output else None
    columns, manifest = predict(
        source,
        file,
        arguments.checkpoint or "best",
        _dialect(arguments.overrides),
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
        terminal.say(f"Wrote {counted(count, 'prediction')} to {output}.")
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
        if (key := override.key) not in KEYS:
            raise ConfigError(f"{key} has no part in predicting. Set only: {listed(KEYS)}.")
        given[override.path[1]] = convert(declared(key), key, override.value)
    return from_config(given)
