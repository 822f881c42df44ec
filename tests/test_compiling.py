"""A longer run takes no more compiling. One compilation costs as much as thousands of steps."""

import os
import subprocess
import sys

import pytest

from support import write

PROGRAM = """
from pathlib import Path
import keras, numpy as np, runner, tensorflow as tf

x = np.random.normal(size=(44, 2)).astype("float32")
words = ["tracking=none", "compile=xla"]

def fit(*data, **arguments):
    model = keras.Sequential([keras.layers.Dense(2)])
    model.compile("sgd", "mse")
    runner.fit(model, *data, epochs=9, verbose=0, overrides=words, **arguments)

for train in (
    lambda: fit(x, x, 8),
    lambda: fit(tf.data.Dataset.from_tensor_slices((x, x)).batch(8), shuffle=False),
    lambda: runner.train([*words, "model.hidden=[4]", "train.steps=400"], quiet=True),
):
    train()
    print(len([*Path("modules").glob("*before_optimizations.txt")]))
"""


@pytest.mark.slow
def test_xla_compiles_the_loop_once_wherever_a_chunk_starts():
    write("program.py", PROGRAM)
    environment = os.environ | {"XLA_FLAGS": "--xla_dump_to=modules"}
    done = subprocess.run(
        [sys.executable, "program.py"], env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == ["1", "2", "3"], done.stderr
