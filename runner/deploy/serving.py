"""The loader of an MLflow model. It is copied into the model, with all that it imports."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from runner.data.image_files import read_image
from runner.deploy import predictor


class Predictor:
    """The model that MLflow calls, once it has checked the input against the signature."""

    def __init__(self, manifest_file: Path) -> None:
        self.manifest = json.loads(manifest_file.read_bytes())
        self._call = predictor.open_model(next(manifest_file.parent.glob("model*")))

    def read(self, model_input: Any) -> predictor.Arrays:
        """Return MLflow's input as the arrays or lines that the model takes."""
        if predictor.input_kind(self.manifest) == "text":
            return model_input.iloc[:, 0].fillna("").to_numpy()
        if predictor.takes_files(self.manifest):
            known, files = self.manifest["encoding"], map(io.BytesIO, model_input.iloc[:, 0])
            shape, bits = known["shape"], known.get("bits", 8)
            return np.array([read_image(file, shape, bits, known["fit"]) for file in files])
        return model_input

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """Return the columns of `runner predict`, under the index of the input."""
        batches = predictor.batches(self.read(model_input), self.manifest)
        index = model_input.index if isinstance(model_input, pd.DataFrame) else None
        return pd.DataFrame(predictor.predict(self._call, self.manifest, batches), index)


def _load_pyfunc(path: str) -> Predictor:
    return Predictor(Path(path))
