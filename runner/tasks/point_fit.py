"""Fits free points to a cloud by the Chamfer distance (Fan et al. 2017). There is no network."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.data import drawing
from runner.data.dataset import Spec, Split
from runner.data.table.formulas import as_text
from runner.errors import ConfigError, listed
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.tasks.task import Context, DataTask


class PointFit(DataTask):
    """Moves `points` free points towards the cloud whose points are the data's rows."""

    why_no_model = "Its result is the points, in the run's artifacts/points folder as CSV."

    def __init__(self, context: Context, points: int) -> None:
        super().__init__(context)
        shape, scaling = context.spec.input_shape, context.spec.input_scaling
        if len(shape) != 1:
            raise ConfigError(
                f"task=point_fit needs a row of coordinates for each point, not shape {shape}. "
                "Give one array of shape (points, dimensions)."
            )
        # A table's columns come standardised. Times `_unit`, plus `_origin`, they are as written.
        columns = _columns(context.spec)
        self._origin = np.array([column["mean"] for column in columns] or 0.0)
        self._unit = np.array([column["scale"] for column in columns] or 1.0)
        places = {column["name"]: place for place, column in enumerate(columns)}
        written = (context.spec.encoding or {}).get("names", [])
        self._header = {name: places[name] for name in written if name in places}
        # One scale for all axes, since a scale for each would change which point is nearest.
        self._centre = np.array(scaling.mean if scaling else 0, np.float32)
        self._size = np.float32(max(scaling.scale) if scaling else self._unit.max() / self._unit)
        self._dtype = keras.config.dtype_policy().compute_dtype
        start = keras.initializers.RandomNormal(stddev=0.1)
        self.points = keras.Variable(start, (points, *shape), "float32", name="points")
        self.roles = {"model": Role(self.points)}
        self.metrics = {"chamfer": "min"}

    def step(self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]) -> None:
        batch = self.batches.at(inputs, step)
        targets = (tf.cast(batch.data[0], tf.float32) - self._centre) / self._size
        # The choice of nearest has no gradient. Made here, it leaves a loss that can be split.
        points = tf.convert_to_tensor(self.points)
        squared = _squared(targets)[:, None] + _squared(points) - 2 * targets @ tf.transpose(points)
        nearest_point = tf.argmin(squared, 1)
        padded = tf.where(batch.weight[:, None] > 0, squared, np.inf)
        nearest_targets = tf.gather(targets, tf.argmin(padded, 0))

        def chamfer(batch: Batch, key: Key) -> Terms:
            targets, nearest = batch.data
            return {
                "coverage": self._gap(targets, tf.gather(self.points.value, nearest)),
                "fit": tf.reduce_mean(self._gap(self.points.value, nearest_targets)),
            }

        updaters["model"].update(chamfer, batch._replace(data=(targets, nearest_point)), step, key)

    def _gap(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return _squared(tf.cast(tf.cast(a, self._dtype) - tf.cast(b, self._dtype), tf.float32))

    def score(self, data: Split) -> dict[str, float]:
        from scipy.spatial import KDTree

        rows, points = np.flatnonzero(data.weight), self._fitted()
        if not np.isfinite(points).all():
            return {"chamfer": float("nan")}
        targets = self._in_own_units(data.x[rows])
        coverage = np.average(KDTree(points).query(targets)[0] ** 2, weights=data.weight[rows])
        return {"chamfer": float(coverage + np.mean(KDTree(targets).query(points)[0] ** 2))}

    def samples(self) -> dict[str, np.ndarray | str]:
        points, train, text = self._fitted(), self.context.splits["train"], io.StringIO()
        if self._header:
            csv.writer(text, lineterminator="\n").writerow(map(as_text, self._header))
        np.savetxt(text, points[:, list(self._header.values()) or slice(None)], "%.12g", ",")
        targets = self._in_own_units(train.x[np.arange(0, len(train), -(-len(train) // 4096))])
        return {"cloud": drawing.scatter_over(points, targets), "points.csv": text.getvalue()}

    def _fitted(self) -> np.ndarray:
        points = self.points.numpy().astype(np.float64)
        return self._in_own_units(points * self._size + self._centre)

    def _in_own_units(self, x: np.ndarray) -> np.ndarray:
        return x * self._unit + self._origin


def _columns(spec: Spec) -> list[dict[str, Any]]:
    """How each of a table's columns was encoded. Other data has none."""
    columns: list[dict[str, Any]] = (spec.encoding or {}).get("columns", [])
    if bad := [repr(c["name"]) for c in columns if c["type"] != "number" or c["flag"]]:
        raise ConfigError(
            f"task=point_fit needs a number in every cell, unlike in {listed(bad)}. "
            "Name the coordinates in data.features, and drop the rows that lack one."
        )
    return columns


def _squared(vectors: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(vectors), -1)
