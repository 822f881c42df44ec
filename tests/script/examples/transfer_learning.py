"""Pictures in folders, tensorflow.keras, a frozen base, and then fine-tuning from a later epoch."""

import pathlib

import shapes
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)
tf.config.threading.set_inter_op_parallelism_threads(2)

root = pathlib.Path(__file__).resolve().parent / "pictures"
(images, labels), _ = shapes.load_data(400)
for number, (image, label) in enumerate(zip(images, labels)):
    (root / str(label)).mkdir(parents=True, exist_ok=True)
    keras.utils.save_img(root / str(label) / f"{number}.png", image[..., None])

train_ds, val_ds = keras.utils.image_dataset_from_directory(
    root, image_size=(12, 12), batch_size=16, validation_split=0.25, subset="both", seed=1
)
flip = layers.RandomFlip("vertical")
train_ds = train_ds.map(lambda x, y: (flip(x), y), num_parallel_calls=tf.data.AUTOTUNE)

base = keras.Sequential(
    [layers.Conv2D(8, 3), layers.BatchNormalization(), layers.ReLU(), layers.Flatten()]
)
base.trainable = False
inputs = keras.Input((12, 12, 3))
x = base(layers.Rescaling(1 / 127.5, offset=-1)(inputs), training=False)
model = keras.Model(inputs, layers.Dense(3)(layers.Dropout(0.2)(x)))
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
log = keras.callbacks.CSVLogger("log.csv", append=True)
history = model.fit(train_ds, epochs=4, validation_data=val_ds, callbacks=[log])

base.trainable = True
model.compile(keras.optimizers.Adam(1e-3), loss, metrics=["accuracy"])
fine = model.fit(
    train_ds, epochs=8, initial_epoch=len(history.epoch), validation_data=val_ds, callbacks=[log]
)
assert len(history.history["accuracy"] + fine.history["accuracy"]) == 8
print("Result:", model.evaluate(val_ds)[1])
