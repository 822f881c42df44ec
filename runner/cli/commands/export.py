"""`runner export`."""

import argparse
import os
from collections.abc import Iterator

from runner import terminal
from runner.cli.common import CHECKPOINT_HELP, RUN_HELP, add_output_dir, output_path
from runner.data.tokens import tokenized
from runner.deploy.predictor import MANIFEST_FILE, Manifest, input_kind
from runner.errors import ConfigError
from runner.runs.find import find_run
from runner.tracking.store import ENVIRONMENT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("run", metavar="RUN", help=RUN_HELP)
    add("--output", type=output_path, metavar="PATH", help="a .keras file, or else a folder")
    add(
        "--format",
        choices=("keras", "saved_model", "mlflow"),
        help="default: keras if PATH ends in .keras, else saved_model. "
        "mlflow without --output adds the model to the run, for `runner sync` to upload",
    )
    add("--checkpoint", default="best", help=CHECKPOINT_HELP)
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Write the model and say what it takes. Returns the exit code."""
    if not (arguments.output or arguments.format == "mlflow"):
        raise ConfigError("Say where to write it: runner export RUN --output model.keras")
    found = find_run(arguments.run, arguments.output_dir)

    from runner.deploy import formats, inference, mlflow_model

    path = (arguments.output or found.dir / mlflow_model.MODEL).absolute()
    kind = arguments.format or ("keras" if path.suffix == ".keras" else "saved_model")
    formats.check_destination(path, kind)
    trained = inference.of_run(found, arguments.checkpoint, packed=kind == "mlflow")
    os.environ.update(ENVIRONMENT, MLFLOW_LOGGING_LEVEL="ERROR")
    formats.write(trained, path, kind)
    rows = [("wrote", f"{terminal.short_path(path)} ({kind}, step {trained.manifest['step']:,})")]
    if kind != "mlflow":
        rows += [("" if i else "takes", line) for i, line in enumerate(_takes(trained.manifest))]
    if not arguments.output:
        rows.append(("upload", terminal.command("sync", terminal.short_path(found.dir))))
    terminal.show(terminal.table(rows))
    return 0


def _takes(manifest: Manifest) -> Iterator[str]:
    from runner.deploy.word_pieces import word_piece_in

    for entry in manifest["inputs"]:
        shape = ", ".join(map(str, ["examples", *(n or "any" for n in entry["shape"])]))
        name = "" if entry["name"] is None else f"{entry['name']}: "
        column = entry.get("column", entry["name"])
        source = "" if column == entry["name"] else f", from column {column!r}"
        yield f"{name}{entry['dtype']} [{shape}]{source}"
    if tokenized(encoding := manifest["encoding"]):
        yield f"ids, by the tokenizer in its {MANIFEST_FILE}, padded with -1"
        if word_piece_in(encoding):
            yield "or text, in its function predict_text"
    elif input_kind(manifest) == "text":
        yield f"ids, numbered by the vocabulary in its {MANIFEST_FILE}"
