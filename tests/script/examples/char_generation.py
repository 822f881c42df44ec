"""A character model that is fitted one epoch at a time, and sampled in between."""

import random

import keras
import numpy as np
from keras import layers

text = "a quick fox jumps over the lazy dog and runs back again " * 12
chars = sorted(set(text))
index = {char: i for i, char in enumerate(chars)}
LENGTH = 6
x = np.zeros((len(text) - LENGTH, LENGTH, len(chars)), dtype="bool")
y = np.zeros((len(x), len(chars)), dtype="bool")
for i in range(len(x)):
    for t, char in enumerate(text[i : i + LENGTH]):
        x[i, t, index[char]] = 1
    y[i, index[text[i + LENGTH]]] = 1

model = keras.Sequential(
    [keras.Input((LENGTH, len(chars))), layers.GRU(32), layers.Dense(len(chars), "softmax")]
)
model.compile(loss="categorical_crossentropy", optimizer=keras.optimizers.RMSprop(0.02))

for epoch in range(6):
    model.fit(x, y, batch_size=64, epochs=1)
    odds = model.predict(x[[random.randrange(len(x))]], verbose=0)[0].astype("float64")
    print(f"After epoch {epoch}:", chars[np.argmax(np.random.multinomial(1, odds / odds.sum()))])

print("Result:", np.mean(model.predict(x, verbose=0).argmax(1) == y.argmax(1)))
