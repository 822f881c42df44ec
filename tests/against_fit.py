"""Trains a model that a test makes, with the runner and with `Model.fit`."""

from types import SimpleNamespace

import keras
import numpy as np
import yaml
from trials import trained

from support import write

RATE = 0.02
# Every step sees all the examples, so their order doesn't matter.
PLAIN = ("optimizer=sgd", f"optimizer.learning_rate={RATE}", "data.val_fraction=0")
_now = SimpleNamespace()


def build(input_shape, outputs, hidden=None):
    return _now.make(input_shape, outputs)


def load():
    return _now.data


def given(make, data, loss=None):
    """The overrides that choose this builder, these arrays and a loss with these keys."""
    _now.make, _now.data = make, data
    write("conf/model/given.yaml", f"_target_: {__name__}.build")
    write("conf/data/given.yaml", f"_target_: {__name__}.load")
    write("conf/loss/given.yaml", yaml.safe_dump(loss or {"_target_": "keras.losses.huber"}))
    return "model=given", "data=given", "compile=eager", *(["loss=given"] if loss else [])


def stack(*layers, activation=None):
    """A builder of these layers, made when it is called, and a dense head."""
    return lambda shape, outputs: keras.Sequential(
        [keras.Input(shape), *(make() for make in layers), keras.layers.Dense(outputs, activation)]
    )


def descended(make, data, *overrides, loss=None, steps=2):
    """A run of full-batch gradient descent, and its builder's model back at the first weights."""
    made = []

    def recording(*shapes):
        made.extend([model := make(*shapes), model.get_weights()])
        return model

    words = (*given(recording, data, loss), *PLAIN, f"train.batch_size={len(data[0])}")
    run = trained(*words, *overrides, steps=steps)
    model, first = made[-2:]
    learned = model.get_weights()
    model.set_weights(first)
    return run, model, learned


def assert_fit_learns(learned, model, loss, batches):
    """`Model.fit` on these batches takes the model to the weights that the runner learned."""
    first = model.get_weights()
    model.compile(keras.optimizers.SGD(RATE), loss, run_eagerly=True)
    for x, y in batches:
        model.train_on_batch(x, y)
    assert any(np.abs(a - b).max() > 1e-4 for a, b in zip(first, learned, strict=True))
    for ours, theirs in zip(learned, model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
