"""The default VAE or GAN on digits, as a tape loop in the manner of TensorFlow's tutorials.

    python benchmarks/tasks_by_hand.py vae|gan STEPS [--xla]

Prints the seconds per step after a warm-up. It validates, logs and saves nothing.
"""

import os
import sys
import time

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

BATCH = 32


def mlp(inputs: int, outputs: int, activation: str) -> keras.Model:
    hidden = [keras.layers.Dense(64, activation) for _ in range(2)]
    return keras.Sequential([keras.Input((inputs,)), *hidden, keras.layers.Dense(outputs)])


def vae():
    encoder, decoder, optimizer = mlp(64, 16, "relu"), mlp(8, 64, "relu"), keras.optimizers.Adam()
    variables = encoder.trainable_variables + decoder.trainable_variables

    def step(x):
        with tf.GradientTape() as tape:
            mean, log_variance = tf.split(encoder(x), 2, axis=1)
            logits = decoder(mean + tf.exp(log_variance / 2) * tf.random.normal(mean.shape))
            error = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(x, logits), 1)
            kl = tf.reduce_sum(mean**2 + tf.exp(log_variance) - 1 - log_variance, 1) / 2
            loss = tf.reduce_mean(error + kl)
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    return step


def gan():
    generator, discriminator = mlp(16, 64, "leaky_relu"), mlp(64, 1, "leaky_relu")
    adams = {net: keras.optimizers.Adam(beta_1=0.5) for net in (generator, discriminator)}

    def descend(network, tape, loss):
        variables = network.trainable_variables
        adams[network].apply(tape.gradient(loss, variables), variables)

    def generate():
        return tf.sigmoid(generator(tf.random.normal((BATCH, 16))))

    def step(x):
        fake = generate()
        with tf.GradientTape() as tape:
            costs = tf.nn.softplus(-discriminator(x)) + tf.nn.softplus(discriminator(fake))
            loss = tf.reduce_mean(costs)
        descend(discriminator, tape, loss)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softplus(-discriminator(generate())))
        descend(generator, tape, loss)
        return loss

    return step


def main() -> None:
    step = tf.function({"vae": vae, "gan": gan}[sys.argv[1]](), jit_compile="--xla" in sys.argv)
    steps, pixels = int(sys.argv[2]), (load_digits().data / 16).astype("float32")
    data = tf.data.Dataset.from_tensor_slices(pixels).shuffle(len(pixels)).repeat()
    batches = iter(data.batch(BATCH, drop_remainder=True).prefetch(tf.data.AUTOTUNE))
    for _ in range(200):
        step(next(batches))
    start = time.perf_counter()
    for _ in range(steps):
        loss = step(next(batches))
    loss.numpy()
    print((time.perf_counter() - start) / steps)


if __name__ == "__main__":
    main()
