"""Sentiment from folders of text files, with a vectoriser in the pipeline and then in the model."""

import os
import random
import shutil

import keras
import tensorflow as tf
from keras import layers

words = {"pos": ["fine", "great", "lovely"], "neg": ["dull", "awful", "poor"], "unsup": ["hm"]}
filler = ["the", "film", "was", "plot", "and", "very"]
for label, own in words.items():
    os.makedirs(f"reviews/{label}", exist_ok=True)
    for number in range(100):
        with open(f"reviews/{label}/{number}.txt", "w") as file:
            file.write("<br />".join(random.sample([*filler, *own[:2], random.choice(own)], 7)))
shutil.rmtree("reviews/unsup")

raw_train, raw_val = keras.utils.text_dataset_from_directory(
    "reviews", batch_size=16, validation_split=0.2, subset="both", seed=1337
)


def standardize(text):
    return tf.strings.regex_replace(tf.strings.lower(text), "<br />", " ")


vectorize = layers.TextVectorization(20, standardize=standardize, output_sequence_length=8)
vectorize.adapt(raw_train.map(lambda text, _: text))
train_ds, val_ds = (
    raw.map(lambda text, label: (vectorize(text), label)).cache().prefetch(tf.data.AUTOTUNE)
    for raw in (raw_train, raw_val)
)

inputs = keras.Input(shape=(None,), dtype="int64")
x = layers.Dropout(0.1)(layers.Embedding(20, 16, mask_zero=True)(inputs))
x = layers.Bidirectional(layers.LSTM(8))(x)
model = keras.Model(inputs, layers.Dense(1, activation="sigmoid")(x))
model.compile(keras.optimizers.RMSprop(1e-2), "binary_crossentropy", metrics=["accuracy"])
model.fit(train_ds, validation_data=val_ds, epochs=4)

texts = keras.Input(shape=(), dtype="string")
whole = keras.Model(texts, model(vectorize(texts)))
whole.compile("adam", "binary_crossentropy", metrics=["accuracy"])
whole.fit(raw_train, epochs=1)
print("Result:", whole.evaluate(raw_val)[1])
