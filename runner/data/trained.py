"""Puts other examples in the form of those that a model was built for."""

from dataclasses import replace

import numpy as np

from runner.data import ids, targets
from runner.data.checks import check_entries, check_shapes
from runner.data.dataset import WITHOUT_TARGETS, Arrays, Spec, Split, labelled
from runner.errors import ConfigError


def as_trained(split: Split, spec: Spec, name: str) -> Split:
    """Return the split with its targets encoded by `spec`. One of another form is refused."""
    shapes = {k: v.shape for k, v in spec.inputs.items()} if spec.inputs else spec.input_shape
    check_shapes(split.x, shapes, f"x_{name}")
    if spec.predicts == "tokens" and not spec.encoding:  # A text's rows are right as they are.
        ids.check_ids(split.x[:], spec.outputs, "the data")
        return ids.to_continue(split, name)
    if spec.predicts in WITHOUT_TARGETS:
        return replace(split, y={}, augmentation=None)
    if not labelled(split.y, "y"):
        raise ConfigError("This data has no targets to score against. Use `runner predict`.")
    check_entries(split.y, spec.heads or spec, label := f"y_{name}")
    y: Arrays
    if spec.heads:
        y = {k: targets.as_trained(split.y[k], v, f"{label}[{k}]") for k, v in spec.heads.items()}
    elif has_own_classes(spec):
        y = np.unique(split.y, axis=0, return_inverse=True)[1].ravel()
    else:
        y = targets.as_trained(split.y, spec, label)
    return replace(split, y=y, augmentation=None)


def has_own_classes(spec: Spec) -> bool:
    """Return whether any classes will do, as for a task that asks only which examples share one."""
    return spec.predicts == "classes" and spec.classes is None
