"""`runner gradcam`."""

import argparse

from runner import terminal
from runner.analysis.wording import counted
from runner.cli.common import CHECKPOINT_HELP, RUN_HELP, add_output_dir, check_output, output_path
from runner.errors import ConfigError
from runner.runs.find import find_run

_SUFFIXES = (".png", ".jpg", ".pdf", ".svg", ".npz")
_MOST_DRAWN = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("run", metavar="RUN", help=RUN_HELP)
    add(
        "input",
        type=terminal.expanded,
        nargs="?",
        metavar="INPUT",
        help="an image, a folder of them, or .npy or .npz (default: the run's held-out images)",
    )
    add(
        "--output",
        type=output_path,
        metavar="FILE",
        required=True,
        help="a .png, .jpg, .pdf or .svg sheet, or .npz for the maps as numbers",
    )
    add("--layer", metavar="NAME", help="default: the last convolution, activated")
    add("--class", dest="label", metavar="CLASS", help="default: each image's predicted class")
    add("--count", metavar="N", type=int, default=16, help="at most this many images (default: 16)")
    add("--checkpoint", default="best", help=CHECKPOINT_HELP)
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Write the heat maps. Returns the exit code."""
    path, output, suffix = arguments.input, arguments.output, arguments.output.suffix.lower()
    check_output(output, _SUFFIXES, path)
    if arguments.count < 1 or (arguments.count > _MOST_DRAWN and suffix != ".npz"):
        raise ConfigError(f"--count must be from 1 to {_MOST_DRAWN}. For more, write a .npz file.")
    found = find_run(arguments.run, arguments.output_dir)

    import numpy as np

    from runner.analysis.explain import draw, explain
    from runner.deploy.output_files import opened

    result = explain(
        found, arguments.checkpoint, path, arguments.count, arguments.layer, arguments.label
    )
    with opened(output) as file:
        if suffix == ".npz":
            np.savez(
                file,
                maps=result.heatmaps,
                pictures=result.images,
                names=result.names,
                classes=result.classes,
                probabilities=result.probabilities,
            )
        else:
            draw(result, file, suffix)
    maps = counted(len(result.names), "map")
    terminal.say(f"Wrote {maps} of the layer {result.layer} to {output}.")
    if blank := int((~result.heatmaps.any(axis=(1, 2))).sum()):
        terminal.say(f"{blank:,} of them are blank, as no place there speaks for the class.")
    return 0
