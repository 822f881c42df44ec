"""A guide's tour: many small models in one file, each showing another part of `fit`."""

import copy
import json
import logging
import os
import pickle

import keras
import numpy as np
import tensorflow as tf
from keras import layers

logging.basicConfig(level=logging.INFO)
os.makedirs("work", exist_ok=True)
os.chdir("work")

x = np.random.random((96, 4))
y = (x.sum(1, keepdims=True) > 2).astype("float64")


class Endpoint(layers.Layer):
    def call(self, targets, logits):
        self.add_loss(keras.losses.BinaryCrossentropy(from_logits=True)(targets, logits))
        return keras.ops.sigmoid(logits)


inputs, targets = keras.Input((4,), name="inputs"), keras.Input((1,), name="targets")
hidden = layers.Dense(4, activity_regularizer="l2")(layers.Lambda(lambda v: v - 0.5)(inputs))
model = keras.Model([inputs, targets], Endpoint()(targets, layers.Dense(1)(hidden)))
model.compile(optimizer="adam")
model.fit({"inputs": x, "targets": y}, callbacks=[keras.callbacks.TerminateOnNaN()])


class Halve(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.model.optimizer.learning_rate = float(self.model.optimizer.learning_rate) / 2

    def on_train_batch_end(self, batch, logs=None):
        self.model.stop_training = int(self.model.optimizer.iterations) >= 8


with tf.distribute.get_strategy().scope():
    model = keras.Sequential([keras.Input((4,)), layers.Normalization(), layers.Dense(1)])
    model.layers[0].adapt(x)
    model.compile(keras.optimizers.SGD(4.0), keras.losses.BinaryCrossentropy(True))
model.train_on_batch(x[:8], y[:8])
saving = keras.callbacks.ModelCheckpoint("loss={loss:.2f}.keras", save_freq=5)
with tf.device("/CPU:0"):
    history = model.fit(
        x, y, epochs=3, callbacks=[Halve(), saving, keras.callbacks.BackupAndRestore("backup")]
    )
print(history.params, json.dumps(history.history))
pickle.loads(pickle.dumps(history))
model.save("model.h5")
model.export("served", verbose=False)
model = copy.deepcopy(model)

labelled = tf.data.Dataset.from_tensor_slices((x[:32], y[:32]))
for rows in (slice(32, 64), slice(64, 96)):
    labelled = labelled.concatenate(tf.data.Dataset.from_tensor_slices((x[rows], y[rows])))
    model.fit(labelled.cache().shuffle(64).batch(16), epochs=2, verbose=2)
    model.save("round.keras")
    model = keras.models.load_model("round.keras")

print("Result:", np.mean((model.predict(x, verbose=0) > 0) == y))
