"""The examples of a task that takes one array of them, in their own units and in a network's."""

import keras
import numpy as np
import tensorflow as tf

from runner.data import drawing
from runner.data.dataset import Spec, Split
from runner.errors import ConfigError, listed
from runner.nn.scaling import normalized, restored


class ExampleScaler:
    """Scales examples for a network and back: images to [0, 1], others to mean 0, variance 1."""

    def __init__(self, spec: Spec) -> None:
        if spec.inputs:
            raise ConfigError(
                f"This task takes one array of examples, and the data has {listed(spec.inputs)}. "
                "Return one of them."
            )
        self.shape, self._scaling = spec.input_shape, spec.input_scaling
        self._drawable, self.are_images = spec.drawable, spec.black_and_white is not None

    def scaled(self, raw: tf.Tensor | np.ndarray) -> tf.Tensor:
        """Raw examples, as a network takes them."""
        x = tf.cast(raw, tf.float32)
        return (x - self._scaling.mean) / self._scaling.scale if self._scaling else x

    def first(self, split: Split, count: int) -> np.ndarray:
        """Up to `count` scaled examples, spread evenly over a split that may be sorted."""
        rows = np.flatnonzero(split.weight)
        spread = np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)
        return self.scaled(split.x[rows[spread]]).numpy()

    def squashed(self, output: tf.Tensor) -> tf.Tensor:
        """A network's output as scaled examples."""
        return tf.sigmoid(output) if self.are_images else output

    def model_input(self) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        """For the exported model: its raw input, and that scaled."""
        raw = keras.Input(self.shape, dtype="float32", name="input")
        return raw, normalized(raw, self._scaling)

    def model_output(self, output: keras.KerasTensor) -> keras.KerasTensor:
        """For the exported model: a network's output in the data's own units."""
        if self.are_images:
            output = keras.layers.Activation("sigmoid", dtype="float32", name="pixels")(output)
        return restored(output, self._scaling)

    def drawn(self, made: np.ndarray, real: np.ndarray) -> np.ndarray:
        """An image of the examples side by side, or else of them as points among the real ones."""
        if not self._drawable:
            return drawing.scatter_over(made.reshape(len(made), -1), real.reshape(len(real), -1))
        low, high = (0, 1) if self.are_images else (real.min(), real.max())
        return drawing.grid((made[:64] - low) / max(high - low, 1e-12))
