"""scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak 1998)."""

import numpy as np

from runner.data.dataset import Source, Split


def read() -> Source:
    """Return the 1,797 digits, as 8×8 images with pixels from 0 to 16."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Source(Split.of(digits.images[..., None].astype(np.uint8), digits.target), white=16)
