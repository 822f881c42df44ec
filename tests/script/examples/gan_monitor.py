"""A Wasserstein GAN with a gradient penalty, several critic steps, and a callback that draws."""

import keras
import shapes
import tensorflow as tf
from keras import layers

NOISE = 8
(images, _), _ = shapes.load_data()
dataset = tf.data.Dataset.from_tensor_slices(images[..., None]).shuffle(256).batch(32)
dataset = dataset.map(lambda x: tf.cast(x, "float32") / 127.5 - 1)

critic = keras.Sequential(
    [keras.Input((12, 12, 1)), layers.Flatten(), layers.Dense(32, "leaky_relu"), layers.Dense(1)]
)
generator = keras.Sequential(
    [
        keras.Input((NOISE,)),
        layers.Dense(32, use_bias=False),
        layers.BatchNormalization(),
        layers.LeakyReLU(0.2),
        layers.Dense(144, "tanh"),
        layers.Reshape((12, 12, 1)),
    ]
)


class WGAN(keras.Model):
    def __init__(self, critic, generator, critic_steps=2):
        super().__init__()
        self.critic, self.generator, self.critic_steps = critic, generator, critic_steps

    def compile(self, d_optimizer, g_optimizer, d_loss_fn):
        super().compile()
        self.d_optimizer, self.g_optimizer, self.d_loss_fn = d_optimizer, g_optimizer, d_loss_fn

    def penalty(self, count, real, fake):
        between = real + tf.random.uniform([count, 1, 1, 1]) * (fake - real)
        with tf.GradientTape() as tape:
            tape.watch(between)
            score = self.critic(between, training=True)
        slope = tf.sqrt(tf.reduce_sum(tape.gradient(score, between) ** 2, axis=[1, 2, 3]))
        return tf.reduce_mean((slope - 1) ** 2)

    def train_step(self, real):
        if isinstance(real, tuple):
            real = real[0]
        count = tf.shape(real)[0]
        for _ in range(self.critic_steps):
            with tf.GradientTape() as tape:
                fake = self.generator(tf.random.normal((count, NOISE)), training=True)
                d_loss = self.d_loss_fn(self.critic(real), self.critic(fake))
                d_loss += 10 * self.penalty(count, real, fake)
            weights = self.critic.trainable_variables
            self.d_optimizer.apply_gradients(zip(tape.gradient(d_loss, weights), weights))
        with tf.GradientTape() as tape:
            fake = self.generator(tf.random.normal((count, NOISE)), training=True)
            g_loss = -tf.reduce_mean(self.critic(fake))
        weights = self.generator.trainable_variables
        self.g_optimizer.apply_gradients(zip(tape.gradient(g_loss, weights), weights))
        return {"d_loss": d_loss, "g_loss": g_loss}


class Monitor(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        image = self.model.generator(tf.random.normal((1, NOISE)))[0]
        keras.utils.array_to_img(image.numpy()).save(f"generated_{epoch}.png")


gan = WGAN(critic, generator)
gan.compile(
    d_optimizer=keras.optimizers.Adam(3e-3, beta_1=0.5, beta_2=0.9),
    g_optimizer=keras.optimizers.Adam(3e-3, beta_1=0.5, beta_2=0.9),
    d_loss_fn=lambda real, fake: tf.reduce_mean(fake) - tf.reduce_mean(real),
)
gan.fit(dataset, epochs=20, callbacks=[Monitor()], verbose=2)
print("Result:", float(tf.reduce_mean(generator(tf.random.normal((500, NOISE))))) / 2)
