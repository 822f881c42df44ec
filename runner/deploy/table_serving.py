"""The loader of a table's MLflow model, which reads cells with the reader of `runner predict`.

MLflow hands over a data frame, in which pandas has already made 7 of `007` and NaN of `None`. So
each cell is first spelled again as it was in the file.
"""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException

from runner.data.table import encoder
from runner.deploy.serving import Predictor
from runner.errors import ConfigError, listed


class TablePredictor(Predictor):
    """A `Predictor` that takes a data frame with the columns of the training file."""

    def __init__(self, manifest_file: Path) -> None:
        super().__init__(manifest_file)
        self._encoding = self.manifest["encoding"]
        self._spellings = {c["name"]: spellings_by_value(c) for c in self._encoding["columns"]}

    def read(self, model_input: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return the model's inputs. A bad cell raises the error that MLflow shows its client."""
        inputs: dict[str, np.ndarray] = {}
        try:
            for column in self._encoding["columns"]:
                name, encoding = column["name"], self._encoding | {"columns": [column]}
                values = model_input[name].tolist()
                cells = [_cell(value, name, self._spellings[name]) for value in values]
                # Parsed numbers are spelled with a point, whatever the training file had.
                parsed = not any(isinstance(value, str) and value for value in values)
                dialect = {"decimal": "point"} if parsed else {}
                table = encoder.from_columns({name: cells}, encoding, **dialect)
                inputs |= encoder.model_inputs(table, encoding)
        except ConfigError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return inputs


def spellings_by_value(column: dict[str, Any]) -> dict[Any, list[str]]:
    """Map each number, truth value or gap (None) to the categories that pandas reads as it."""
    spellings = [(text, level[0]) for level in column.get("levels", ()) for text in level]
    file = io.StringIO(pd.Series([text for text, _ in spellings], dtype=object).to_csv())
    texts = pd.read_csv(file, dtype=str).iloc[:, 1]
    found: dict[Any, list[str]] = {}
    for text, number, (_, category) in zip(
        texts, pd.to_numeric(texts, errors="coerce"), spellings, strict=True
    ):
        value = None if pd.isna(text) else {"true": 1, "false": 0}.get(text.lower(), number)
        if (value is None or not pd.isna(value)) and category not in found.setdefault(value, []):
            found[value].append(category)
    return found


def _cell(value: Any, column: str, spellings: dict[Any, list[str]]) -> str:
    if isinstance(value, str):
        return value
    value = None if pd.isna(value) else value
    candidates = spellings.get(value, ["" if value is None else str(value).removesuffix(".0")])
    if len(candidates) > 1:
        raise ConfigError(
            f"Column {column!r} has a cell that could be any of {listed(map(repr, candidates))}, "
            "which pandas reads alike. Send the column as strings in JSON, or read the file with "
            "pandas.read_csv(…, dtype=str, keep_default_na=False)."
        )
    return candidates[0]


def _load_pyfunc(path: str) -> TablePredictor:
    return TablePredictor(Path(path))
