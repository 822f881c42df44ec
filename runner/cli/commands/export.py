"""`runner export`."""

import argparse
import os

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, output_path, split_words
from runner.data.tokens import tokenized
from runner.errors import ConfigError
from runner.runs.find import find_run
from runner.tracking.store import ENVIRONMENT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument(
        "--output",
        type=output_path,
        metavar="PATH",
        help="a .keras file, or a folder for the other formats",
    )
    parser.add_argument(
        "--format",
        choices=("keras", "saved_model", "mlflow"),
        help="default: keras if PATH ends in .keras, else saved_model. "
        "mlflow without --output adds the model to the run, for `runner sync` to upload",
    )
    parser.add_argument("--checkpoint", default="best", help="best (the default), last or a step")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Write the model and say what it takes. Returns the exit code."""
    output_dir, extra, overrides = split_words(arguments, arguments.words)
    if extra or overrides or not (arguments.output or arguments.format == "mlflow"):
        raise ConfigError(
            "Give one run and where to write it: runner export RUN --output model.keras"
        )
    found = find_run(arguments.run, output_dir)

    from runner.deploy import formats, inference, mlflow_model, predictor

    path = (arguments.output or found.dir / mlflow_model.MODEL).absolute()
    kind = arguments.format or ("keras" if path.suffix == ".keras" else "saved_model")
    formats.check_destination(path, kind)
    trained = inference.of_run(found, arguments.checkpoint, packed=kind == "mlflow")
    os.environ.update(ENVIRONMENT, MLFLOW_LOGGING_LEVEL="ERROR")
    formats.write(trained, path, kind)
    rows = [("wrote", f"{terminal.short_path(path)} ({kind}, step {trained.manifest['step']:,})")]
    for i, entry in enumerate(trained.manifest["inputs"] if kind != "mlflow" else ()):
        shape = ", ".join(map(str, ["examples", *(n or "any" for n in entry["shape"])]))
        name = "" if entry["name"] is None else f"{entry['name']}: "
        column = entry.get("column", entry["name"])
        source = "" if column == entry["name"] else f", from column {column!r}"
        rows.append(("" if i else "takes", f"{name}{entry['dtype']} [{shape}]{source}"))
    from runner.deploy.word_pieces import word_piece_in

    if kind != "mlflow" and tokenized(encoding := trained.manifest["encoding"]):
        rows.append(("", f"ids, by the tokenizer in its {predictor.MANIFEST_FILE}, padded with -1"))
        rows += [("", "or text, in its function predict_text")] if word_piece_in(encoding) else []
    elif kind != "mlflow" and predictor.input_kind(trained.manifest) == "text":
        rows.append(("", f"ids, numbered by the vocabulary in its {predictor.MANIFEST_FILE}"))
    if not arguments.output:
        rows.append(("upload", terminal.command("sync", terminal.short_path(found.dir))))
    terminal.show(terminal.table(rows))
    return 0
