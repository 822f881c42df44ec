"""Stores a task's pictures and texts among the run's artifacts, which MLflow is sent."""

from pathlib import Path

import numpy as np
from PIL import Image

from runner.store.files import replacing, write_text


def write_sample(run: Path, name: str, step: int, sample: np.ndarray | str) -> None:
    """As `artifacts/NAME/step-N.png`. A text ends as its name does, or else in `.txt`."""
    file = run / "artifacts" / Path(name).stem / f"step-{step:09d}"
    if isinstance(sample, str):
        write_text(file.with_suffix(Path(name).suffix or ".txt"), sample)
        return
    pixels = np.round(255 * np.clip(np.nan_to_num(sample), 0, 1)).astype(np.uint8)
    with replacing(file.with_suffix(".png")) as out:
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        picture.save(out, "PNG", compress_level=1)
