"""Puts other examples in the form of those that a model was built for."""

from dataclasses import replace

import numpy as np

from runner.data import ids, targets
from runner.data.checks import fits
from runner.data.dataset import WITHOUT_TARGETS, Arrays, Spec, Split, each, labelled
from runner.errors import ConfigError, listed


def as_trained(split: Split, spec: Spec) -> Split:
    """Return the split with its targets encoded by `spec`. One of another form is refused."""
    shapes = {k: v.shape for k, v in spec.inputs.items()} if spec.inputs else spec.input_shape
    found = each(lambda x: x.shape[1:], split.x)
    ours, theirs = labelled(found, "x"), labelled(shapes, "x")
    if ours.keys() != theirs.keys() or not all(fits(ours[name], theirs[name]) for name in ours):
        raise ConfigError(
            f"The model was trained on inputs of shape {shapes}, and this data has {found}. "
            "Give data of the same form."
        )
    if spec.predicts == "tokens" and not spec.encoding:  # A text's rows are right as they are.
        ids.check_ids(split.x[:], spec.outputs, "the data")
        return ids.to_continue(split, "test")
    if spec.predicts in WITHOUT_TARGETS:
        return replace(split, y={}, augmentation=None)
    if not labelled(split.y, "y"):
        raise ConfigError("This data has no targets to score against. Use `runner predict`.")
    names = sorted(split.y) if isinstance(split.y, dict) else []
    if names != sorted(spec.heads or ()):
        raise ConfigError(
            f"The model predicts {listed(spec.heads or ['one target'])}, and this data has "
            f"{listed(names or ['one target'])}. Give data of the same form."
        )
    y: Arrays
    if spec.heads:
        y = {name: targets.as_trained(split.y[name], head) for name, head in spec.heads.items()}
    elif has_own_classes(spec):
        y = np.unique(split.y, axis=0, return_inverse=True)[1].ravel()
    else:
        y = targets.as_trained(split.y, spec)
    return replace(split, y=y, augmentation=None)


def has_own_classes(spec: Spec) -> bool:
    """Return whether any classes will do, as for a task that asks only which examples share one."""
    return spec.predicts == "classes" and spec.classes is None
