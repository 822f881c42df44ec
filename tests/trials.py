"""Short runs on data and code that a test has written, with nothing cached from another test."""

from pathlib import Path

import numpy as np
from PIL import Image

import runner
from support import cli


def trained(*overrides, steps=6):
    return runner.train(["tracking=none", f"train.steps={steps}", *overrides], quiet=True)


def resumed(run, *overrides):
    result = cli("resume", run.dir, *overrides)
    assert result.code == 0, result.err
    return run


def sha(run):
    return run.summary["weights_sha256"]


def refusal(*overrides):
    """The message of a run that is refused in a line or two, and leaves nothing behind."""
    before = set(Path("outputs").glob("*"))
    result = cli("train", "tracking=none", "train.steps=2", *overrides)
    assert result.code == 2, result.err
    message = result.err[result.err.index("error:") :]
    assert len(message.splitlines()) <= 2
    assert set(Path("outputs").glob("*")) == before
    return message


def save_image(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)


def colour_folders(root="pictures", each=20, side=8, classes=("red", "green")):
    """Noise with one channel raised, which is the class."""
    random = np.random.default_rng(0)
    for name in classes:
        for number in range(each):
            pixels = random.integers(0, 120, (side, side, 3), dtype=np.uint8)
            pixels[..., ("red", "green", "blue").index(name)] += 120
            save_image(f"{root}/{name}/{number:02}.png", pixels)
    return Path(root)
