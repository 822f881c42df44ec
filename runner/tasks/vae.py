"""The variational autoencoder (Kingma and Welling 2014), with β (Higgins et al. 2017)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.data.dataset import Split
from runner.errors import ConfigError
from runner.feeds.batches import over_split
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key, fold, key_for, normal
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.nn.example_scaler import ExampleScaler
from runner.tasks.task import DataTask


@dataclass(eq=False, kw_only=True)
class Vae(DataTask):
    """The encoder gives the mean and the log variance of q(z|x). The prior is N(0, I)."""

    latent: int
    beta: float
    warmup: int
    reconstruction: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self._examples = examples = ExampleScaler(self.context.spec)
        if self.reconstruction == "bernoulli" and not examples.are_images:
            raise ConfigError(
                "task.reconstruction=bernoulli is for images, scaled to [0, 1] by "
                "data.normalize=true. Float images need an axis for their channels. "
                "Use task.reconstruction=squared_error for other data."
            )
        self._bernoulli = examples.are_images and self.reconstruction != "squared_error"
        self.encoder = self.context.network("encoder", examples.shape, (2 * self.latent,))
        self.decoder = self.context.network("decoder", (self.latent,), examples.shape)
        self.roles = {"model": Role(self.decoder, self.encoder)}
        self.metrics = {"loss": "min", "reconstruction": "min", "kl": "min"}

        raw, scaled = examples.model_input()
        mean = self.encoder(scaled)[:, : self.latent]
        outputs = {"latent": mean, "reconstruction": examples.model_output(self.decoder(mean))}
        self.model = keras.Model(raw, outputs, name="vae")
        self._score = self.context.function(self._held_out)
        self._decode = self.context.function(self._sampled_and_reconstructed)

    def step(
        self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]
    ) -> Terms:
        batch = self.batches.at(inputs, step)
        # Drawn here, so that micro-batches and replicas see the noise that one batch would.
        noise = normal(fold(key, "noise"), (self.context.batch_size, self.latent))
        beta = self.beta * tf.minimum(tf.cast(step + 1, tf.float32) / max(self.warmup, 1), 1.0)
        batch = batch._replace(data=(batch.data[0], noise))
        updaters["model"].update(partial(self.loss, beta), batch, step, key)
        return {"beta": beta}

    def loss(self, beta: tf.Tensor, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """The two terms of the negative ELBO, with `beta` on the KL."""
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

    def score(self, data: Split) -> dict[str, float]:
        counts = data.weight > 0
        error, kl = (
            float(np.average(values[counts].astype(np.float64), weights=data.weight[counts]))
            for values in over_split(self._score, data, self.context.batch_size)
        )
        return {"loss": error + self.beta * kl, "reconstruction": error, "kl": kl}

    def samples(self) -> dict[str, np.ndarray]:
        real = self._examples.first(
            self.context.splits.get("val", self.context.splits["train"]), 256
        )
        sampled, rebuilt = (part.numpy() for part in self._decode(real))
        if self._examples.are_images:  # Each beside its original.
            rebuilt = np.stack([real, rebuilt], axis=1).reshape(-1, *real.shape[1:])
        made = {"samples": sampled, "reconstructions": rebuilt}
        return {name: self._examples.drawn(examples, real) for name, examples in made.items()}

    def _held_out(self, raw: tf.Tensor) -> tuple[Any, Any]:
        return self._negative_elbo(raw, self._fixed_noise(raw.shape[0]), training=False)

    def _sampled_and_reconstructed(self, x: tf.Tensor) -> list[tf.Tensor]:
        codes = self._fixed_noise(x.shape[0]), self.encoder(x, training=False)[:, : self.latent]
        return [self._examples.squashed(self.decoder(z, training=False)) for z in codes]

    def _fixed_noise(self, count: int) -> tf.Tensor:
        """The same at every validation and in every run, so that scores differ by model alone."""
        return normal(key_for(0, 0), (count, self.latent))
