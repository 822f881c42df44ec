"""`runner gradcam`."""

import argparse
import os

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, check_output, output_path, split_words
from runner.errors import ConfigError
from runner.runs.find import find_run

_SUFFIXES = (".png", ".jpg", ".pdf", ".svg", ".npz")
_MOST_DRAWN = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "input",
        nargs="*",
        metavar="INPUT",
        help="an image, a folder of them, or .npy or .npz (default: the run's held-out images)",
    )
    parser.add_argument(
        "--output",
        type=output_path,
        metavar="FILE",
        required=True,
        help="a .png, .jpg, .pdf or .svg sheet, or .npz for the maps as numbers",
    )
    parser.add_argument("--layer", metavar="NAME", help="default: the last convolution, activated")
    parser.add_argument(
        "--class", dest="label", metavar="CLASS", help="default: each image's predicted class"
    )
    parser.add_argument(
        "--count",
        metavar="N",
        type=int,
        default=16,
        help="at most this many images (default: 16)",
    )
    parser.add_argument("--checkpoint", default="best", help="best (the default), last or a step")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Write the heat maps. Returns the exit code."""
    files = list(filter(os.path.isfile, arguments.input))  # A name may hold a `=`.
    output_dir, inputs, overrides = split_words(
        arguments, [word for word in arguments.input if word not in files]
    )
    if overrides or len(inputs := inputs + files) > 1:
        raise ConfigError("Give one run and at most one INPUT. For several images, give a folder.")
    path = terminal.expanded(inputs[0]) if inputs else None
    output, suffix = arguments.output, arguments.output.suffix.lower()
    check_output(output, _SUFFIXES, path)
    if arguments.count < 1 or (arguments.count > _MOST_DRAWN and suffix != ".npz"):
        raise ConfigError(f"--count must be from 1 to {_MOST_DRAWN}. For more, write a .npz file.")
    found = find_run(arguments.run, output_dir)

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
    count = len(result.names)
    terminal.say(
        f"Wrote {count:,} map{'s' * (count != 1)} of the layer {result.layer} to {output}."
    )
    if blank := int((~result.heatmaps.any(axis=(1, 2))).sum()):
        terminal.say(f"{blank:,} of them are blank, as no place there speaks for the class.")
    return 0
