"""Named columns of a CSV file, a FeatureSpace, ragged tags, and a process pool to make the rows."""

import csv
import multiprocessing
import random

import keras
import tensorflow as tf
from keras import layers
from keras.utils import FeatureSpace


def make_row(number):
    age, job = random.Random(number).uniform(20, 60), "abc"[number % 3]
    return age, job, " ".join("xyz"[: 1 + number % 3]), int(age > 40 or job == "a")


def read(name, **options):
    return tf.data.experimental.make_csv_dataset(
        name, 20, label_name="target", num_epochs=1, **options
    )


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        rows = pool.map(make_row, range(200))
    with open("rows.csv", "w") as file:
        csv.writer(file).writerows([("age", "job", "tags", "target"), *rows])

    space = FeatureSpace({"age": "float_normalized", "job": "string_categorical"})

    def pick(row):
        return {name: row[name] for name in ("age", "job")}

    space.adapt(read("rows.csv").map(lambda row, _: pick(row)))
    lookup = layers.StringLookup(vocabulary=list("xyz"))

    class Classifier(keras.Model):
        def __init__(self):
            super().__init__()
            self.tags, self.hidden = layers.Embedding(4, 2), layers.Dense(8, "relu")
            self.head = layers.Dense(1, "sigmoid")

        def call(self, row):
            ids = lookup(tf.strings.split(row["tags"]))
            tags = tf.math.segment_mean(self.tags(ids.values), ids.value_rowids())
            return self.head(self.hidden(tf.concat([row["dense"], tags], 1)))

    def prepare(row, target):
        return {"dense": space(pick(row)), "tags": row["tags"]}, target

    model = Classifier()
    model.compile(keras.optimizers.Nadam(0.05), "binary_crossentropy", metrics=["accuracy"])
    model.fit(read("rows.csv").map(prepare), epochs=6, class_weight={0: 1.5, 1: 1.0})
    print("Result:", model.evaluate(read("rows.csv", shuffle=False).map(prepare))[1])
