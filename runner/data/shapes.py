"""Small made-up clouds of points, which are the same every time."""

import numpy as np

from runner.data.dataset import Source, Split


def ring() -> Source:
    """Return eight Gaussians of spread 0.05 on a circle of radius 2. The class is the Gaussian."""
    random, mode = np.random.RandomState(0), np.arange(10_000) % 8
    centres = 2 * np.stack([np.cos(mode * np.pi / 4), np.sin(mode * np.pi / 4)], axis=1)
    return Source(Split.of(centres + random.normal(0, 0.05, centres.shape), mode))


def torus() -> Source:
    """Return points on a ring of radius 1, whose tube has radius 0.3."""
    around, across = np.random.RandomState(0).uniform(0, 2 * np.pi, (2, 10_000))
    radius = 1 + 0.3 * np.cos(across)
    points = [radius * np.cos(around), radius * np.sin(around), 0.3 * np.sin(across)]
    return Source(Split.of(np.stack(points, axis=1), {}))
