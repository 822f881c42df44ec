"""Generative adversarial networks (Goodfellow et al. 2014).

The other losses are hinge (Lim and Ye 2017) and Wasserstein (Arjovsky et al. 2017), and the
gradient penalty is that of Gulrajani et al. 2017.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from runner.feeds.batches import Batches
from runner.gradients.batch import Batch, Terms
from runner.gradients.random import Key, fold, key_for, normal, uniform
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.nn import frechet
from runner.nn.examples import Examples
from runner.tasks.task import Context, Task

_SCORED, _AT_ONCE = 2048, 256


class Game(NamedTuple):
    """What a score costs the discriminator on real data and on generated, and the generator."""

    real: Callable[[tf.Tensor], tf.Tensor]
    fake: Callable[[tf.Tensor], tf.Tensor]
    generator: Callable[[tf.Tensor], tf.Tensor]


GAMES = {
    "non_saturating": Game(
        lambda s: tf.nn.softplus(-s), tf.nn.softplus, lambda s: tf.nn.softplus(-s)
    ),
    "hinge": Game(lambda s: tf.nn.relu(1 - s), lambda s: tf.nn.relu(1 + s), tf.negative),
    "wasserstein": Game(tf.negative, tf.identity, tf.negative),
}


class Gan(Task):
    def __init__(
        self,
        context: Context,
        latent: int,
        loss: str,
        gradient_penalty: float,
        discriminator_updates: int,
        simultaneous: bool,
    ) -> None:
        self._examples = examples = Examples(context.spec)
        self._latent, self._game, self._penalty = latent, GAMES[loss], gradient_penalty
        self._turns, self._simultaneous = discriminator_updates, simultaneous
        self._classifies = loss != "wasserstein"  # Under which a score's sign means nothing.
        self.generator = context.network("generator", (latent,), examples.shape)
        self.discriminator = context.network("discriminator", examples.shape, (1,))
        self.roles = {"generator": Role(self.generator), "discriminator": Role(self.discriminator)}
        self.metrics = {"frechet": "min", "diversity": "max"}

        noise = keras.Input((latent,), dtype="float32", name="noise")
        self.model = keras.Model(noise, examples.model_output(self.generator(noise)), name="gan")

        self._splits, self._batch_size = context.splits, context.batch_size
        if "train" in self._splits:
            self._batches = Batches(self._splits["train"], context.batch_size, self._turns)
            self.steps_per_epoch = self._batches.steps_per_epoch
        self._sample = context.function(self._fixed_samples)

    def collect(self, step: int, seed: int) -> tuple[Any, int]:
        return self._batches.collect(step, seed)

    def step(self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]) -> None:
        generator, discriminator = updaters["generator"], updaters["discriminator"]

        def batch_for(turn: tf.Tensor | int) -> Batch:
            batch = self._batches.at(inputs, step, turn)
            noise = normal(fold(key, "noise", turn), (self._batch_size, self._latent))
            mix = uniform(fold(key, "mix", turn), (self._batch_size,))
            return batch._replace(data=(self._examples.scaled(batch.data[0]), noise, mix))

        def discriminate(turn: tf.Tensor) -> list[tf.Tensor]:
            discriminator.update(self.discriminator_loss, batch_for(turn), step, key)
            return [turn + 1]

        if self._simultaneous:
            # One batch and one key give both losses the same forward pass, before either moves.
            batch = batch_for(0)
            of_generator = generator.gradients(self.generator_loss, self._noise(batch.data[1]), key)
            of_discriminator = discriminator.gradients(self.discriminator_loss, batch, key)
            generator.apply(of_generator, step, fold(key, "generator"))
            discriminator.apply(of_discriminator, step, fold(key, "discriminator"))
            return
        first = tf.zeros_like(step)
        if self._turns == 1:
            discriminate(first)
        else:
            tf.while_loop(lambda t: t < self._turns, discriminate, [first], parallel_iterations=1)
        noise = normal(fold(key, "noise", self._turns), (self._batch_size, self._latent))
        generator.update(self.generator_loss, self._noise(noise), step, key)

    def generator_loss(self, batch: Batch, key: Key) -> Terms:
        return {"adversarial": self._game.generator(self._score(self._generate(batch.data)))}

    def discriminator_loss(self, batch: Batch, key: Key) -> tuple[Terms, Terms]:
        real, noise, mix = batch.data
        fake = tf.stop_gradient(self._generate(noise))
        on_fake, on_real = self._score(fake), self._score(real)
        terms = {"real": self._game.real(on_real), "fake": self._game.fake(on_fake)}
        if self._penalty:
            mix = tf.reshape(mix, [-1] + [1] * len(self._examples.shape))
            slope = self._slope(fake + mix * (real - fake))
            terms["gradient_penalty"] = self._penalty * tf.square(slope - 1)
        metrics = {"real_score": on_real, "fake_score": on_fake}
        if self._classifies:
            metrics["accuracy"] = tf.reduce_mean(tf.cast([on_real > 0, on_fake < 0], tf.float32), 0)
        return terms, metrics

    def _slope(self, x: tf.Tensor) -> tf.Tensor:
        """‖∇ₓ D(x)‖. A loss scale multiplies the finished loss, so it never enters this tape."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            scores = self._score(x)
        squares = tf.square(tape.gradient(scores, x))
        return tf.sqrt(tf.reduce_sum(squares, list(range(1, x.shape.rank))) + 1e-12)

    def _generate(self, noise: tf.Tensor, training: bool = True) -> tf.Tensor:
        return self._examples.squashed(self.generator(noise, training=training))

    def _score(self, x: tf.Tensor) -> tf.Tensor:
        return self.discriminator(x, training=True)[:, 0]

    def _noise(self, noise: tf.Tensor) -> Batch:
        """The generator's examples are no rows of the data."""
        return Batch(noise, tf.ones(self._batch_size), -tf.ones(self._batch_size, tf.int64))

    def evaluate(self, split: str) -> dict[str, float]:
        if (data := self._splits.get(split)) is None:
            return {}
        real = self._examples.first(data, _SCORED)
        fake = np.concatenate([self._sample(tf.constant(n)) for n in range(_SCORED // _AT_ONCE)])
        with np.errstate(all="ignore"):
            return {
                "frechet": frechet.distance(frechet.features(fake), frechet.features(real)),
                "diversity": float(np.sqrt(fake.var(0).sum() / real.var(0).sum())),
            }

    def samples(self) -> dict[str, np.ndarray]:
        real = self._examples.first(self._splits["train"], 4 * _AT_ONCE)
        return {"samples": self._examples.drawn(self._sample(tf.constant(0)).numpy(), real)}

    def _fixed_samples(self, part: tf.Tensor) -> tf.Tensor:
        """From the same noise at every validation and in every run."""
        return self._generate(normal(key_for(0, part), (_AT_ONCE, self._latent)), training=False)
