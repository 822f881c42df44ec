"""
Title: A first convnet
Description: All at the top level, with checkpoints, a saved model and plots.
"""

import os

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import matplotlib.pyplot as plt
import numpy as np
import shapes
from keras import layers

"""
## The data
"""

(x_train, y_train), (x_test, y_test) = shapes.load_data()
x_train, x_test = (np.expand_dims(x.astype("float32") / 255, -1) for x in (x_train, x_test))
y_train, y_test = (keras.utils.to_categorical(y, 3) for y in (y_train, y_test))

plt.figure(figsize=(4, 4))
for i in range(4):
    plt.subplot(2, 2, i + 1)
    plt.imshow(x_train[i])

"""
## The model
"""

model = keras.Sequential(
    [
        keras.Input(shape=(12, 12, 1)),
        layers.Conv2D(8, kernel_size=(3, 3), activation="relu"),
        layers.MaxPooling2D(pool_size=(2, 2)),
        layers.Flatten(),
        layers.Dropout(0.25),
        layers.Dense(3, activation="softmax"),
    ]
)
model.summary()
model.compile(loss="categorical_crossentropy", optimizer="adam", metrics=["accuracy"])
callbacks = [
    keras.callbacks.ModelCheckpoint(filepath="model_at_epoch_{epoch}.keras"),
    keras.callbacks.EarlyStopping(monitor="val_loss", patience=2),
]
history = model.fit(
    x_train, y_train, batch_size=16, epochs=8, validation_split=0.1, callbacks=callbacks
)

plt.figure()
plt.plot(history.epoch, history.history["val_accuracy"])
plt.show()

model = keras.saving.load_model(f"model_at_epoch_{len(history.epoch)}.keras")
print("Result:", model.evaluate(x_test, y_test, verbose=0)[1])
