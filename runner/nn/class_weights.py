"""The weight of each class in the training loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from runner.data.dataset import Spec
from runner.errors import ConfigError, listed, suggest


def class_weights(given: Any, heads: Mapping[str, Spec]) -> dict[str, np.ndarray]:
    """What `data.class_weight` gives the classes of each output that has some."""
    if given == "none":
        return {}
    known = [str(name) for head in heads.values() for name in head.classes or ()]
    if not known:
        raise ConfigError(
            "data.class_weight needs one class for each example, pixel or token. Remove it, or "
            "use loss=cross_entropy."
        )
    for name in given.keys() - known if isinstance(given, dict) else ():
        raise ConfigError(
            f"data.class_weight names {name}, which is no class. {suggest(name, known)}"
        )
    return {name: _weights(given, head) for name, head in heads.items() if head.classes}


def _weights(given: Any, head: Spec) -> np.ndarray:
    classes, counts = head.classes or [], np.array(head.class_counts)
    if given == "balanced":
        given = counts[counts > 0].mean() / np.maximum(counts, 1)
    elif isinstance(given, dict):
        given = [given.get(str(name), 1) for name in classes]
    if len(given) != len(classes) or not np.any(given):
        raise ConfigError(
            f"data.class_weight must give each of the {len(classes)} classes a weight, not all 0, "
            f"in this order: {listed(classes)}."
        )
    return np.array(given, np.float32)
