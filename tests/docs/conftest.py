"""The files that the docs speak of."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from support import ROOT, write

NUMBERS = np.random.default_rng(0).normal(size=(30, 3))
LINES = [f"{a} {b}" for a in ("the", "a", "one", "no") for b in ("ant", "bee", "cat", "doe", "eel")]

HOUSES = """
import numpy as np

def load():
    area, rooms, price = np.random.normal(size=(3, 30))
    return {"area": area, "rooms": rooms}, {"price": price, "kind": np.arange(30) % 3}
"""


def plants(path):
    pd.DataFrame({"height": NUMBERS[:, 0], "species": ["fern", "moss"] * 15}).to_csv(
        path, index=False
    )


def tickets(path):
    columns = {"text": [f"{line} has a question" for line in LINES], "topic": ["fee", "card"] * 10}
    pd.DataFrame(columns).to_csv(path, index=False)


def houses(path):
    columns = {
        "Area (m²)": 90 + 20 * NUMBERS[:, 0],
        "Sold On": pd.date_range("2024-01-01", periods=30, freq="9D"),
        "Town": ["Ayr", "Bude"] * 15,
        "price": 300 + 50 * NUMBERS[:, 1],
        "kind": ["flat", "loft", "villa"] * 10,
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def images(*classes):
    def make(folder):
        pixels = np.random.default_rng(0).integers(256, size=(len(classes), 5, 8, 8, 3))
        for name, five in zip(classes, pixels.astype("uint8"), strict=True):
            Path(folder, name).mkdir(parents=True)
            for number, image in enumerate(five):
                Image.fromarray(image).save(Path(folder, name, f"{number}.png"))

    return make


def reviews(folder):
    for verdict in ("good", "bad"):
        write(f"{folder}/{verdict}.txt", "\n".join(f"{line} is {verdict}" for line in LINES))


def records(path):
    import tensorflow as tf

    with tf.io.TFRecordWriter(path) as file:
        for number, row in enumerate(NUMBERS):
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.extend(row)
            example.features.feature["y"].int64_list.value.append(number % 2)
            file.write(example.SerializeToString())


def mobilenet(path):
    import keras

    network = keras.applications.MobileNet((32, 32, 3), 0.25, include_top=False, weights=None)
    network.save_weights(path)


def own_source(name):
    write(f"{name}.py", HOUSES)
    write(f"conf/data/{name}.yaml", f"_target_: {name}.load")


def script(path):
    write(path, re.search("```python(.*?)```", (ROOT / "docs/scripts.md").read_text(), re.S)[1])


SAMPLES = {
    "train.py": script,
    "plants.csv": plants,
    "tickets.csv": tickets,
    "lines.txt": lambda path: write(path, "\n".join(LINES)),
    "new_plants.csv": plants,
    "houses.csv": houses,
    "new_houses.csv": houses,
    "new.csv": houses,
    "mine.npz": lambda path: np.savez(path, x_train=NUMBERS, y_train=np.arange(30) % 2),
    "photos": images("cats", "dogs"),
    "pets": images("cats", "dogs"),
    "birds": images("crows", "gulls", "wrens"),
    "names.txt": lambda path: write(path, "\n".join(LINES)),
    "prompts.txt": lambda path: write(path, "the\n"),
    "reviews": reviews,
    "rows.tfrecord": records,
    "mobilenet.weights.h5": mobilenet,
    "houses": own_source,
}


@pytest.fixture
def provide():
    """Makes the files that a command names, unless the page has given them itself."""

    def make(words):
        for word in words:
            name = word.rpartition("=")[2].partition(":")[0].rstrip("/")
            if name in SAMPLES and not Path(name).exists():
                SAMPLES[name](name)

    return make
