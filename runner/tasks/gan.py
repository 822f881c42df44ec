"""Generative adversarial networks (Goodfellow et al. 2014).

The other losses are hinge (Lim and Ye 2017) and Wasserstein (Arjovsky et al. 2017), and the
gradient penalty is that of Gulrajani et al. 2017.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from runner.data.dataset import Split
from runner.feeds.batches import Batches
from runner.gradients.batch import Batch, Terms
from runner.gradients.penalties import unit_slope
from runner.gradients.random import Key, fold, key_for, normal, uniform
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.nn import frechet
from runner.nn.example_scaler import ExampleScaler
from runner.tasks.task import DataTask, repeat

_SCORED, _AT_ONCE = 2048, 256


class Losses(NamedTuple):
    """Functions of a score: the discriminator's loss on real and fake, and the generator's."""

    real: Callable[[tf.Tensor], tf.Tensor]
    fake: Callable[[tf.Tensor], tf.Tensor]
    generator: Callable[[tf.Tensor], tf.Tensor]


LOSSES = {
    "non_saturating": Losses(
        lambda s: tf.nn.softplus(-s), tf.nn.softplus, lambda s: tf.nn.softplus(-s)
    ),
    "hinge": Losses(lambda s: tf.nn.relu(1 - s), lambda s: tf.nn.relu(1 + s), tf.negative),
    "wasserstein": Losses(tf.negative, tf.identity, tf.negative),
}


@dataclass(eq=False, kw_only=True)
class Gan(DataTask):
    """A generator from noise, and a discriminator that tells its examples from the data's."""

    latent: int
    loss: str
    gradient_penalty: float
    discriminator_updates: int
    simultaneous: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self._examples = examples = ExampleScaler(self.context.spec)
        self._losses = LOSSES[self.loss]
        self.generator = self.context.network("generator", (self.latent,), examples.shape)
        self.discriminator = self.context.network("discriminator", examples.shape, (1,))
        self.roles = {"generator": Role(self.generator), "discriminator": Role(self.discriminator)}
        self.metrics = {"frechet": "min", "diversity": "max"}

        noise = keras.Input((self.latent,), dtype="float32", name="noise")
        self.model = keras.Model(noise, examples.model_output(self.generator(noise)), name="gan")
        self._sample = self.context.function(self._fixed_samples)

    def make_batches(self, train: Split) -> Batches:
        return Batches(train, self.context.batch_size, self.discriminator_updates)

    def step(self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]) -> None:
        generator, discriminator = updaters["generator"], updaters["discriminator"]
        size, turns = self.context.batch_size, self.discriminator_updates

        def noise(turn: tf.Tensor | int) -> Batch:
            draws = normal(fold(key, "noise", turn), (size, self.latent))
            return Batch.without_rows(draws, tf.ones(size))

        def examples(turn: tf.Tensor | int) -> Batch:
            batch = self.batches.at(inputs, step, turn)
            real = self._examples.scaled(batch.data[0])
            mix = uniform(fold(key, "mix", turn), [size])
            return batch._replace(data=(real, noise(turn).data, mix))

        def update_discriminator(turn: tf.Tensor | int) -> None:
            discriminator.update(self.discriminator_loss, examples(turn), step, key)

        if self.simultaneous:
            # One batch and one key give both losses the same forward pass, before either moves.
            of_generator = generator.gradients(self.generator_loss, noise(0), key)
            of_discriminator = discriminator.gradients(self.discriminator_loss, examples(0), key)
            generator.apply(of_generator, step, fold(key, "generator"))
            discriminator.apply(of_discriminator, step, fold(key, "discriminator"))
            return
        if turns == 1:
            update_discriminator(0)
        else:
            repeat(turns, update_discriminator)
        generator.update(self.generator_loss, noise(turns), step, key)

    def generator_loss(self, batch: Batch, key: Key) -> Terms:
        """The generator's loss on a batch of noise."""
        return {
            "adversarial": self._losses.generator(self._discriminate(self._generate(batch.data)))
        }

    def discriminator_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        """The losses on real and on generated examples, and the penalty between the two."""
        real, noise, mix = batch.data
        fake = tf.stop_gradient(self._generate(noise))
        on_fake, on_real = self._discriminate(fake), self._discriminate(real)
        terms = {"real": self._losses.real(on_real), "fake": self._losses.fake(on_fake)}
        if self.gradient_penalty:
            mix = tf.reshape(mix, [-1] + [1] * len(self._examples.shape))
            penalty = unit_slope(self._discriminate, fake + mix * (real - fake))
            terms["gradient_penalty"] = self.gradient_penalty * penalty
        metrics = {"real_score": on_real, "fake_score": on_fake}
        if self.loss != "wasserstein":  # Under which a score's sign means nothing.
            metrics["accuracy"] = tf.reduce_mean(tf.cast([on_real > 0, on_fake < 0], tf.float32), 0)
        return terms, metrics

    def _generate(self, noise: tf.Tensor, training: bool = True) -> tf.Tensor:
        return self._examples.squashed(self.generator(noise, training=training))

    def _discriminate(self, x: tf.Tensor) -> tf.Tensor:
        return self.discriminator(x, training=True)[:, 0]

    def score(self, data: Split) -> dict[str, float]:
        real = self._examples.first(data, _SCORED)
        fake = np.concatenate([self._sample(tf.constant(n)) for n in range(_SCORED // _AT_ONCE)])
        with np.errstate(all="ignore"):
            return {
                "frechet": frechet.distance(frechet.features(fake), frechet.features(real)),
                "diversity": float(np.sqrt(fake.var(0).sum() / real.var(0).sum())),
            }

    def samples(self) -> dict[str, np.ndarray]:
        real = self._examples.first(self.context.splits["train"], 4 * _AT_ONCE)
        return {"samples": self._examples.drawn(self._sample(tf.constant(0)).numpy(), real)}

    def _fixed_samples(self, part: tf.Tensor) -> tf.Tensor:
        """From the same noise at every validation and in every run."""
        return self._generate(normal(key_for(0, part), (_AT_ONCE, self.latent)), training=False)
