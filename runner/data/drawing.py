"""Small images of a task's progress. NumPy draws them far quicker than Matplotlib loads."""

import colorsys
import math

import numpy as np

_SIDE, _DOT = 384, 3
_GREY, _BLUE = (0.75, 0.75, 0.75), (0.1, 0.35, 0.8)


def grid(images: np.ndarray, columns: int = 8) -> np.ndarray:
    """Return one image that shows these in rows. Small ones are enlarged."""
    images = images.reshape(*images.shape[:3], -1)
    zoom = max(1, _SIDE // (columns * images.shape[2]))
    images = images.repeat(zoom, 1).repeat(zoom, 2)
    edges = [(0, -len(images) % columns), (1, 1), (1, 1), (0, 0)]
    framed = np.pad(images, edges, constant_values=1)
    rows = framed.reshape(-1, columns, *framed.shape[1:])
    return np.concatenate(np.concatenate(rows, axis=1), axis=1)


def scatter_over(points: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return a scatter plot of `points` in blue over `reference` in grey."""
    colours = np.repeat([_GREY, _BLUE], [len(reference), len(points)], axis=0)
    return _scatter(np.concatenate([reference, points]), colours, reference)


def scatter_by_class(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a scatter plot with a hue for each class."""
    golden = (math.sqrt(5) - 1) / 2  # Successive hues stay far apart, however many there are.
    hues = [colorsys.hsv_to_rgb(c * golden % 1, 0.8, 0.8) for c in range(classes.max() + 1)]
    return _scatter(points, np.array(hues)[classes], points)


def _scatter(points: np.ndarray, colours: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Seen along the first two principal components of `frame`, which fills the image."""
    frame = np.nan_to_num(frame.astype(np.float64))
    centre, axes = frame.mean(axis=0), np.eye(frame.shape[1], 2)
    if frame.shape[1] > 2 and len(frame) > 1:
        axes = np.linalg.svd((frame - centre)[:512], full_matrices=False).Vh[:2].T
    reach = 1.2 * np.abs((frame - centre) @ axes).max() or 1.0
    canvas = np.ones((_SIDE + _DOT, _SIDE + _DOT, 3))
    with np.errstate(all="ignore"):
        places = (points - centre) @ axes / reach * (1, -1)
    inside = (np.abs(places) < 1).all(axis=1)
    x, y = ((places[inside] + 1) * _SIDE / 2).astype(int).T[:, :, None]
    down, across = np.divmod(np.arange(_DOT**2), _DOT)
    canvas[y + down, x + across] = colours[inside, None]
    return canvas
