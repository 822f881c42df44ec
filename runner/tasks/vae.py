"""The variational autoencoder (Kingma and Welling 2014), with β (Higgins et al. 2017)."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.errors import ConfigError
from runner.feeds.batches import Batches, over_split
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key, fold, key_for, normal
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.nn.examples import Examples
from runner.tasks.task import Context, Task


class Vae(Task):
    """The encoder gives the mean and the log variance of q(z|x). The prior is N(0, I)."""

    def __init__(
        self, context: Context, latent: int, beta: float, warmup: int, reconstruction: str
    ) -> None:
        self._examples = examples = Examples(context.spec)
        if reconstruction == "bernoulli" and not examples.are_pictures:
            raise ConfigError(
                "task.reconstruction=bernoulli is for pictures, scaled to [0, 1] by "
                "data.normalize=true. Float pictures need an axis for their channels. "
                "Use task.reconstruction=squared_error for other data."
            )
        self._latent, self._beta, self._warmup = latent, beta, warmup
        self._bernoulli = examples.are_pictures and reconstruction != "squared_error"
        self.encoder = context.network("encoder", examples.shape, (2 * latent,))
        self.decoder = context.network("decoder", (latent,), examples.shape)
        self.roles = {"model": Role(self.decoder, self.encoder)}
        self.metrics = {"loss": "min", "reconstruction": "min", "kl": "min"}

        raw, scaled = examples.model_input()
        mean = self.encoder(scaled)[:, :latent]
        outputs = {"latent": mean, "reconstruction": examples.model_output(self.decoder(mean))}
        self.model = keras.Model(raw, outputs, name="vae")

        self._splits, self._batch_size = context.splits, context.batch_size
        if "train" in self._splits:
            self._batches = Batches(self._splits["train"], context.batch_size)
            self.steps_per_epoch = self._batches.steps_per_epoch
        self._score, self._imagine = map(context.function, (self._held_out, self._imagined))

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        return self._batches.collect(step, seed)

    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Terms:
        batch = self._batches.at(inputs, step)
        # Drawn here, so that micro-batches and replicas see the noise that one batch would.
        noise = normal(fold(key, "noise"), (self._batch_size, self._latent))
        beta = self._beta * tf.minimum(tf.cast(step + 1, tf.float32) / max(self._warmup, 1), 1.0)
        batch = batch._replace(data=(batch.data[0], noise))
        updaters["model"].update(partial(self.loss, beta), batch, step, key)
        return {"beta": beta}

    def loss(self, beta: tf.Tensor, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        x, noise = batch.data
        error, kl = self._negative_elbo(x, noise, training=True)
        return {"reconstruction": error, "kl": beta * kl}, {"unweighted_kl": kl}

    def _negative_elbo(self, raw: tf.Tensor, noise: tf.Tensor, training: bool) -> tuple[Any, Any]:
        x = self._examples.scaled(raw)
        mean, log_variance = tf.split(self.encoder(x, training=training), 2, axis=1)
        output = self.decoder(mean + tf.exp(log_variance / 2) * noise, training=training)
        if self._bernoulli:
            errors = tf.nn.sigmoid_cross_entropy_with_logits(x, output)
        else:
            errors = tf.square(self._examples.squashed(output) - x)
        kl = (tf.square(mean) + tf.exp(log_variance) - 1 - log_variance) / 2
        return tf.reduce_sum(errors, list(range(1, x.shape.rank))), tf.reduce_sum(kl, 1)

    def evaluate(self, split: str) -> dict[str, float]:
        if (data := self._splits.get(split)) is None:
            return {}
        counts = data.weight > 0
        error, kl = (
            float(np.average(values[counts].astype(np.float64), weights=data.weight[counts]))
            for values in over_split(self._score, data, self._batch_size)
        )
        return {"loss": error + self._beta * kl, "reconstruction": error, "kl": kl}

    def samples(self) -> dict[str, np.ndarray]:
        real = self._examples.first(self._splits.get("val", self._splits["train"]), 256)
        sampled, rebuilt = (part.numpy() for part in self._imagine(real))
        if self._examples.are_pictures:  # Each beside its original.
            rebuilt = np.stack([real, rebuilt], axis=1).reshape(-1, *real.shape[1:])
        made = {"samples": sampled, "reconstructions": rebuilt}
        return {name: self._examples.drawn(examples, real) for name, examples in made.items()}

    def _held_out(self, raw: tf.Tensor) -> tuple[Any, Any]:
        return self._negative_elbo(raw, self._fixed_noise(raw.shape[0]), training=False)

    def _imagined(self, x: tf.Tensor) -> list[tf.Tensor]:
        codes = self._fixed_noise(x.shape[0]), self.encoder(x, training=False)[:, : self._latent]
        return [self._examples.squashed(self.decoder(z, training=False)) for z in codes]

    def _fixed_noise(self, count: int) -> tf.Tensor:
        """The same at every validation and in every run, so that scores differ by model alone."""
        return normal(key_for(0, 0), (count, self._latent))
