"""Grad-CAM for a run: which images and which class, and the sheet that shows them."""

import logging
import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from runner.data.dataset import Arrays, Spec, count, each
from runner.deploy import inference, inputs
from runner.errors import ConfigError, suggest
from runner.experiment import data as data_builder
from runner.experiment.origin import continuing, stored_spec
from runner.experiment.quiet import without_notices
from runner.runs.run import Run

log = logging.getLogger(__name__)

_ACROSS, _INCHES, _LONGEST_TITLE = 4, 1.6, 40


@dataclass(frozen=True)
class Explanation:
    """Heat maps, with a row of each array for each image. `truth` is empty for new images."""

    layer: str
    images: np.ndarray
    heatmaps: np.ndarray
    names: list[str]
    classes: list[str]
    probabilities: np.ndarray
    truth: list[str]


def explain(
    run: Run, checkpoint: str, path: Path | None, limit: int, layer: str | None, label: str | None
) -> Explanation:
    """Return heat maps of the images at `path`, or else of the run's own held-out ones."""
    spec = stored_spec(run)
    source, size = _image_input(spec)
    output, head = _head(run, spec, label)
    labels = _labels(head)
    wanted = None if label is None else labels.index(label)
    new = inputs.read(path, spec.encoding, {}, ()) if path else None
    x: Arrays
    x, names, truth = (None, [], []) if new else _held_out(run, output, limit, labels)

    trained = inference.of_run(run, checkpoint)
    import tensorflow as tf

    from runner.analysis.gradcam import grad_cam

    if new:
        x, names = _first(new, trained.manifest, limit)

    def logits_of(result: Any) -> tf.Tensor:
        logits = result if output is None else result[output]
        # One logit for yes is the pair of half of it against no, and half of it for yes.
        return tf.concat([-logits, logits], 1) / 2 if len(labels) > head.outputs else logits

    with without_notices(), inputs.refusing_bad_values(str(path or "the data")):
        layer, heatmaps, classes, logits = grad_cam(
            trained.model, x, size, logits_of, layer, wanted
        )
    probabilities = tf.nn.softmax(logits) if head.classes else tf.sigmoid(logits)
    return Explanation(
        layer.partition("/")[2] or layer,
        x if source is None else x[source],
        heatmaps,
        names,
        [labels[index] for index in classes],
        probabilities.numpy()[np.arange(len(names)), classes],
        truth,
    )


def draw(found: Explanation, file: IO[bytes], suffix: str) -> None:
    """Draw each image, and beside it the image under its map."""
    from matplotlib.figure import Figure

    across = min(_ACROSS, len(found.names))
    down = math.ceil(len(found.names) / across)
    figure = Figure((2 * across * _INCHES, down * (_INCHES + 0.4)), dpi=110, layout="constrained")
    panels = figure.subplots(down, 2 * across, squeeze=False).reshape(-1, 2)
    for panel in panels.flat:
        panel.set_axis_off()
    for i, (left, right) in enumerate(panels[: len(found.names)]):
        image = _visible(found.images[i])
        left.imshow(image)
        right.imshow(image.mean(axis=-1), cmap="gray", vmin=0, vmax=1)
        right.imshow(found.heatmaps[i], cmap="inferno", vmin=0, vmax=1, alpha=0.65)
        truth = f"\nis {found.truth[i]}" if found.truth else ""
        titles = found.names[i] + truth, f"{found.classes[i]}\n{found.probabilities[i]:.0%}"
        for panel, title in zip((left, right), titles, strict=True):
            lines = (line[-_LONGEST_TITLE // 2 :] for line in title.split("\n"))
            panel.set_title("\n".join(lines), fontsize=9, parse_math=False)
    with warnings.catch_warnings(action="ignore"):  # Of letters that the font lacks.
        figure.savefig(file, format=suffix.lstrip("."))


def _visible(image: np.ndarray) -> np.ndarray:
    """As RGB, stretched from 0 to 1."""
    values = np.atleast_3d(image).astype(np.float32)
    values = values[..., :3] if values.shape[-1] in (3, 4) else values.mean(-1, keepdims=True)
    values = (values - values.min()) / (np.ptp(values) or 1)
    return np.broadcast_to(values, (*values.shape[:2], 3))


def _image_input(spec: Spec) -> tuple[str | None, tuple[int, int]]:
    """The name, the height and the width of the first input that is an image."""
    shapes = {k: v.shape for k, v in (spec.inputs or {}).items()} or {"": spec.input_shape}
    for name, shape in shapes.items():
        if len(shape) in (2, 3):
            return name or None, (shape[0], shape[1])
    raise ConfigError("Grad-CAM is for images, and this run took none. Choose another run.")


def _head(run: Run, spec: Spec, label: str | None) -> tuple[str | None, Spec]:
    """The first output that classifies, or the first that has this class."""
    heads: dict[Any, Spec] = spec.heads or {None: spec}
    heads = {name: head for name, head in heads.items() if head.predicts in ("classes", "flags")}
    heads = {name: head for name, head in heads.items() if not head.positions}
    if not heads or run.config["task"]["kind"] != "supervised":
        raise ConfigError(
            "Grad-CAM explains a classifier, and this run trained none. Choose a run of "
            "task=supervised that has a class for each example."
        )
    for name, head in heads.items():
        if label is None or label in _labels(head):
            return name, head
    known = [name for head in heads.values() for name in _labels(head)]
    raise ConfigError(f"The model has no class {label}. {suggest(str(label), known)}")


def _labels(head: Spec) -> list[str]:
    return [str(name) for name in head.classes or range(head.outputs)]


def _held_out(
    run: Run, output: str | None, limit: int, labels: list[str]
) -> tuple[Arrays, list[str], list[str]]:
    """Examples of each class in turn, with their rows and true classes."""
    run.find_own_code()
    try:
        data = data_builder.load(continuing(run.config, run))
        data_builder.check_unchanged(run.summary["data"], data, "")
    except ConfigError as error:
        raise ConfigError(f"{error} Or name images: runner gradcam RUN INPUT") from None
    split = next(data.splits[name] for name in ("val", "test", "train") if name in data.splits)
    y = split.y if output is None else split.y[output]
    rows = np.arange(len(split))
    if y.ndim == 1:
        by_class = np.argsort(y, kind="stable")
        rows = by_class[np.argsort(rows - np.searchsorted(y[by_class], y[by_class]), kind="stable")]
    rows = rows[:limit]
    truth = [labels[index] for index in y[rows]] if y.ndim == 1 else []
    return each(lambda x: x[rows], split.x), [f"row {row}" for row in split.row[rows]], truth


def _first(new: inputs.Inputs, manifest: dict[str, Any], limit: int) -> tuple[Arrays, list[str]]:
    import tensorflow as tf

    parts: list[Arrays] = []
    for part in new.batches(manifest):
        parts.append(part)
        if sum(map(count, parts)) > limit:
            log.warning("Only the first %s images are explained. --count sets that.", limit)
            break
    if not parts:
        raise ConfigError("INPUT holds no examples. Give it a row for each image.")
    x = tf.nest.map_structure(lambda *some: np.concatenate(some)[:limit], *parts)
    names = new.labels.get("file", [f"row {row}" for row in range(count(x))])
    return x, list(names[:limit])
