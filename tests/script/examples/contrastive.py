"""Pretraining without labels, with click, a model that wraps `fit`, and a probe in a callback."""

import time

import click
import keras
import shapes
import tensorflow as tf
from keras import layers, ops


class Contrastive(keras.Model):
    def __init__(self, encoder, temperature):
        super().__init__()
        self.encoder, self.temperature = encoder, temperature
        self.noise, self.tracker = layers.GaussianNoise(0.2), keras.metrics.Mean("c_loss")

    def fit(self, *args, **kwargs):
        started = time.time()
        history = super().fit(*args, **kwargs)
        print(f"Pretrained in {time.time() - started:.1f}s")
        return history

    def train_step(self, images):
        with tf.GradientTape() as tape:
            one, two = (
                ops.normalize(self.encoder(self.noise(images, training=True))) for _ in "12"
            )
            logits = ops.matmul(one, ops.transpose(two)) / self.temperature
            pairs = ops.arange(ops.shape(logits)[0])
            loss = ops.mean(ops.sparse_categorical_crossentropy(pairs, logits, from_logits=True))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        self.tracker.update_state(loss)
        return {metric.name: metric.result() for metric in [self.tracker]}


def probe(encoder, train, test, epochs):
    head = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(3, "softmax")])
    head.compile(keras.optimizers.Adam(2e-2), "sparse_categorical_crossentropy", metrics=["acc"])
    head.fit(encoder(train[0]), train[1], epochs=epochs, verbose=0)
    return head.evaluate(encoder(test[0]), test[1], verbose=0)[1]


@click.command()
@click.option("--temperature", default=0.2)
def main(temperature):
    train, test = ((x.reshape(-1, 144) / 255, y) for x, y in shapes.load_data())
    encoder = keras.Sequential([keras.Input((144,)), layers.Dense(64, "relu"), layers.Dense(32)])
    model = Contrastive(encoder, temperature)
    model.compile(optimizer=keras.optimizers.SGD(0.1, momentum=0.9))
    report = keras.callbacks.LambdaCallback(
        on_train_end=lambda logs: print("Early probe:", probe(encoder, train, test, 1))
    )
    model.fit(train[0], batch_size=40, epochs=4, callbacks=[report])
    print("Result:", probe(encoder, train, test, 20))


main()
