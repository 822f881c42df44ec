"""A variational autoencoder: its own train_step and trackers, no targets, no compiled loss."""

import keras
import matplotlib
import numpy as np
import shapes
import tensorflow as tf
from keras import layers, ops


class Sampling(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.seed_generator = keras.random.SeedGenerator(7)

    def call(self, inputs):
        mean, log_var = inputs
        noise = keras.random.normal(shape=ops.shape(mean), seed=self.seed_generator)
        return mean + ops.exp(0.5 * log_var) * noise


pixels = keras.Input(shape=(12, 12, 1))
x = layers.Dense(64, activation="relu")(layers.Flatten()(pixels))
mean, log_var = layers.Dense(4, name="mean")(x), layers.Dense(4, name="log_var")(x)
encoder = keras.Model(pixels, [mean, log_var, Sampling()([mean, log_var])], name="encoder")

code = keras.Input(shape=(4,))
x = layers.Reshape((6, 6, 4))(layers.Dense(144, activation="relu")(code))
x = layers.Conv2DTranspose(1, 3, strides=2, padding="same", activation="sigmoid")(x)
decoder = keras.Model(code, x, name="decoder")


class VAE(keras.Model):
    def __init__(self, encoder, decoder, **kwargs):
        super().__init__(**kwargs)
        self.encoder, self.decoder = encoder, decoder
        self.total_tracker = keras.metrics.Mean(name="total_loss")
        self.kl_tracker = keras.metrics.Mean(name="kl_loss")

    @property
    def metrics(self):
        return [self.total_tracker, self.kl_tracker]

    def train_step(self, data):
        with tf.GradientTape() as tape:
            mean, log_var, z = self.encoder(data)
            errors = keras.losses.binary_crossentropy(data, self.decoder(z))
            kl = -0.5 * ops.mean(ops.sum(1 + log_var - mean**2 - ops.exp(log_var), axis=1))
            total = ops.mean(ops.sum(errors, axis=(1, 2))) + kl
        grads = tape.gradient(total, self.trainable_weights)
        self.optimizer.apply_gradients(zip(grads, self.trainable_weights))
        self.total_tracker.update_state(total)
        self.kl_tracker.update_state(kl)
        return {"loss": self.total_tracker.result(), "kl_loss": self.kl_tracker.result()}


(x_train, _), (x_test, _) = shapes.load_data()
images = np.concatenate([x_train, x_test])[..., None].astype("float32") / 255
vae = VAE(encoder, decoder)
vae.compile(optimizer=keras.optimizers.Adam(3e-3))
history = vae.fit(images, epochs=10, batch_size=32)

matplotlib.use("Agg")
import matplotlib.pyplot as plt

plt.scatter(*vae.encoder.predict(images, verbose=0)[0].T[:2])
plt.savefig("latent.png")
print("Result:", history.history["loss"][-1] / 100)
