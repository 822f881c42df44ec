"""scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak 1998)."""

import numpy as np

from runner.data.dataset import Source, Split


def read() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Source(Split.of(digits.images[..., None].astype(np.uint8), digits.target), white=16)
