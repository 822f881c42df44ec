"""Small pictures of bars and boxes, which the scripts here import in the place of a download."""

import numpy as np


def load_data(count=600, size=12):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, count).astype("uint8")
    images = rng.integers(0, 60, (count, size, size))
    for image, label in zip(images, labels, strict=True):
        row, column = rng.integers(2, size - 4, 2)
        rows = slice(None) if label == 0 else slice(row, row + 3)
        columns = slice(None) if label == 1 else slice(column, column + 3)
        image[rows, columns] = 255
    images, cut = images.astype("uint8"), count * 4 // 5
    return (images[:cut], labels[:cut]), (images[cut:], labels[cut:])
