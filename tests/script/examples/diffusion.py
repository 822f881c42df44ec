"""A denoiser in float16, with an averaged twin, a queue, its own test_step and plots as it goes."""

from dataclasses import dataclass

import keras
import matplotlib.pyplot as plt
import shapes
import tensorflow as tf
from keras import layers, ops
from tensorflow.keras.preprocessing.image import ImageDataGenerator

keras.mixed_precision.set_global_policy("mixed_float16")


@dataclass
class Config:
    ema: float = 0.8
    views: int = 2


class Denoiser(keras.Model):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.network = keras.Sequential(
            [keras.Input((144,)), layers.Dense(32, "swish"), layers.Dense(144, dtype="float32")]
        )
        self.ema_network = keras.models.clone_model(self.network)
        self.current_step = tf.Variable(0, dtype="float32")
        self.queue = keras.Variable(ops.zeros((8,)), trainable=False)

    def compile(self, learning_rate, **kwargs):
        super().compile(**kwargs)
        self.optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.AdamW(learning_rate))
        self.tracker = keras.metrics.Mean(name="n_loss")

    @property
    def metrics(self):
        return [self.tracker]

    def error(self, network, images):
        images = ops.reshape(images, (-1, 144))
        noisy = images + keras.random.normal(ops.shape(images), stddev=0.1, seed=1)
        return ops.mean(ops.abs(network(noisy) - images))

    def train_step(self, images):
        for _ in range(self.config.views):
            with tf.GradientTape() as tape:
                loss = self.error(self.network, images)
                scaled = self.optimizer.scale_loss(loss)
            weights = self.network.trainable_weights
            self.optimizer.apply_gradients(zip(tape.gradient(scaled, weights), weights))
        for weight, average in zip(self.network.weights, self.ema_network.weights):
            average.assign(self.config.ema * average + (1 - self.config.ema) * weight)
        self.queue.assign(ops.concatenate([loss[None], self.queue[:-1]]))
        self.current_step.assign_add(1)
        self.tracker.update_state(loss)
        return {m.name: m.result() for m in self.metrics} | {"step": self.current_step}

    def test_step(self, images):
        self.tracker.update_state(self.error(self.ema_network, images))
        return {"n_loss": self.tracker.result()}

    def plot_images(self, epoch=None, logs=None):
        plt.plot(self.queue.numpy())
        plt.tight_layout()
        plt.show()
        plt.close()


(train, _), (val, _) = shapes.load_data(200)
pictures = ImageDataGenerator(rescale=1 / 255, horizontal_flip=True)
model = Denoiser(Config())
model.compile(keras.optimizers.schedules.CosineDecay(1e-2, 60))
model.build(None)
best = keras.callbacks.ModelCheckpoint(
    "checkpoints/best.weights.h5", "val_n_loss", 0, True, True, "min"
)
model.fit(
    pictures.flow(train[..., None]),
    epochs=4,
    validation_data=tf.data.Dataset.from_tensor_slices(val.astype("float32") / 255).batch(20),
    callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=model.plot_images), best],
)
model.load_weights(best.filepath)
assert model.current_step == 20
print("Result:", float(model.error(model.ema_network, val.astype("float32") / 255)))
