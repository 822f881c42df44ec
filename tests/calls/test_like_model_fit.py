"""Random programs give the weights, the history and the hooks that `Model.fit` gives them."""

import random
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, layers, optimizers

from fits import Sam, TwoOptimizers, X, Y, assert_close, fit
from support import tiered

CLASSES = (Y[:, 0] > 0).astype("int32") + (Y[:, 0] > 2)
TOKENS = np.random.default_rng(1).integers(0, 6, (48, 5)) * (np.arange(5) < 2 + CLASSES[:, None])
WEIGHTS = np.linspace(0.5, 2, 48, dtype="float32")


class OwnLoss(keras.Model):
    """Unbuilt until its first batch."""

    def __init__(self):
        super().__init__()
        self.hidden, self.out = layers.Dense(3, "tanh"), layers.Dense(1)

    def call(self, x):
        return self.out(self.hidden(x))

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return keras.ops.mean(keras.ops.abs(y - y_pred) ** 1.5)


def classifier(optimizer, **options):
    dense = layers.Dense(5, kernel_regularizer="l2", kernel_constraint="max_norm", use_bias=False)
    parts = [keras.Input((4,)), dense, layers.BatchNormalization(), layers.Dense(3, "softmax")]
    model = keras.Sequential(parts)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model, X, CLASSES


def nested(optimizer, **options):
    inputs = {name: keras.Input((2,), name=name) for name in "ab"}
    hidden = layers.Dense(3, "tanh")(layers.Concatenate()(list(inputs.values())))
    model = keras.Model(inputs, {name: layers.Dense(1, name=name)(hidden) for name in "uv"})
    weights, metrics = {"u": 0.3, "v": 1.0}, {"u": ["mae"], "v": []}
    model.compile(optimizer, {"u": "mse", "v": "huber"}, weights, metrics, **options)
    return model, {"a": X[:, :2], "b": X[:, 2:]}, {"u": Y, "v": -Y}


def masked(optimizer, **options):
    model = keras.Sequential([layers.Embedding(6, 3, mask_zero=True), layers.Dense(6)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, weighted_metrics=["accuracy"], **options)
    return model, TOKENS, TOKENS[:, ::-1].copy()


def own_loss(optimizer, **options):
    model = OwnLoss()
    model.compile(optimizer, metrics=["mae"], **options)
    return model, X.astype("float64"), Y


def own_step(optimizer, **options):
    model = Sam(inputs := keras.Input((4,)), layers.Dense(1)(inputs))
    model.compile(optimizer, "mse", **options)
    return model, X, Y


def two_optimizers(optimizer, **options):
    model = TwoOptimizers(optimizer, optimizers.SGD(0.05))
    model.compile(**options)
    return model, X, Y


OPTIMIZERS = {
    "momentum": lambda: optimizers.SGD(0.05, momentum=0.9, nesterov=True),
    "adam": lambda: optimizers.Adam(0.01, epsilon=1e-4),
    "clipnorm": lambda: optimizers.SGD(0.05, clipnorm=0.1),
    "global_clipnorm": lambda: optimizers.RMSprop(0.01, epsilon=1e-4, global_clipnorm=0.5),
    "decay": lambda: optimizers.AdamW(0.01, weight_decay=0.1, epsilon=1e-4),
    "average": lambda: optimizers.SGD(0.05, use_ema=True, ema_momentum=0.7),
    "accumulate": lambda: optimizers.SGD(0.05, gradient_accumulation_steps=3),
    "schedule": lambda: optimizers.SGD(optimizers.schedules.CosineDecay(0.05, 12)),
    "fixed_scale": lambda: optimizers.SGD(0.05, loss_scale_factor=8.0),
    "loss_scale": lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.05), 4.0, 3),
}


class Pages(keras.utils.PyDataset):
    """Each epoch begins one batch further on."""

    def __init__(self, batches):
        super().__init__()
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]

    def on_epoch_end(self):
        self.batches = [*self.batches[1:], self.batches[0]]


def in_batches(form, data, size):
    dataset = tf.data.Dataset.from_tensor_slices(data)
    cut = lambda i: keras.tree.map_structure(lambda part: part[i : i + size], data)  # noqa: E731
    batches = [cut(i) for i in range(0, 48, size)]
    return {
        "dataset": lambda: dataset.batch(size),
        "reshuffled": lambda: dataset.shuffle(48, seed=1).batch(size),
        "unknown_length": lambda: dataset.shuffle(48, seed=1).filter(lambda *_: True).batch(size),
        "endless": lambda: dataset.repeat().batch(size),
        "pydataset": lambda: Pages(batches),
        "generator": lambda: (batch for _ in range(50) for batch in batches),
    }[form]()


class Witness(callbacks.Callback):
    """Notes each of the hooks that are named, with its arguments."""

    def __init__(self, seen, names):
        super().__init__()
        for name in names:
            setattr(self, f"on_{name}", lambda *a, name=name, **k: seen.append([name, a, k]))
        self.seen = seen

    def set_params(self, params):
        self.seen.append(["params", (params["steps"], params["epochs"]), {}])


class StopAtBatch(callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        self.left = getattr(self, "left", 5) - 1
        self.model.stop_training = self.left == 0


def program(seed, folder):
    """A model, the arguments of its fit, and the list in which its hooks will be noted."""
    chance = random.Random(seed)
    keras.utils.set_random_seed(seed)
    kinds = [classifier, nested, masked, own_loss, own_step, two_optimizers]
    kind, optimizer = kinds[seed % len(kinds)], chance.choice(list(OPTIMIZERS))
    options = chance.choice([{}] * 5 + [{"steps_per_execution": 2}, {"run_eagerly": True}])
    # In Keras, these two can't take an embedding's sparse gradient.
    if kind is masked and optimizer in ("accumulate", "fixed_scale"):
        optimizer = "momentum"
    model, x, y = kind(OPTIMIZERS[optimizer](), **options)
    data, size = (x, y), chance.choice([12, 16, 20])
    call = {"epochs": chance.randint(1, 4), "initial_epoch": chance.choice([0, 0, 0, 1])}
    call["epochs"] += call["initial_epoch"]
    streams = ["dataset", "reshuffled", "unknown_length", "endless", "pydataset", "generator"]
    form = chance.choice(["arrays"] * 3 + streams)
    if kind in (classifier, nested, own_loss) and chance.random() < 0.3:
        data = (x, y, dict.fromkeys(y, WEIGHTS) if kind is nested else WEIGHTS)
    elif kind is classifier and form != "generator" and chance.random() < 0.5:
        call["class_weight"] = {0: 0.5, 1: 1.0, 2: 3.0}
    if form == "arrays":
        call |= dict(zip(("x", "y", "sample_weight"), data, strict=False)) | {"batch_size": size}
    else:
        call["x"] = in_batches(form, data, size)
    if form in ("endless", "generator") or chance.random() < 0.2 * (form != "pydataset"):
        # Not with `Pages`: Keras reads past the epoch's end, in a race with its `on_epoch_end`.
        call["steps_per_epoch"] = chance.choice([2, 3])

    validation = chance.choice([None, "arrays", "dataset", "pydataset", "endless", "split"])
    if validation == "split" and form == "arrays":
        call["validation_split"] = 0.25
    elif validation in ("arrays", "split"):
        call |= {"validation_data": data, "validation_batch_size": chance.choice([None, 7])}
    elif validation:
        call["validation_data"] = in_batches(validation, data, 16)
        call["validation_steps"] = 2 if validation == "endless" else chance.choice([None, 2])
    call["validation_freq"] = chance.choice([1, 1, 2, [1, 3]])

    metric = "fine" if kind is two_optimizers else "loss"
    metric = f"val_{metric}" if validation and call["validation_freq"] == 1 else metric
    watch = {"monitor": metric, "mode": "min"}
    pool = [
        callbacks.EarlyStopping(**watch, min_delta=0.3, restore_best_weights=True),
        callbacks.CSVLogger(folder / "log.csv"),
        callbacks.TerminateOnNaN(),
        StopAtBatch(),
    ]
    if kind is not two_optimizers:
        pool.append(
            callbacks.ModelCheckpoint(folder / "m.weights.h5", **watch, save_weights_only=True)
        )
        if optimizer == "average":
            pool.append(callbacks.SwapEMAWeights(swap_on_epoch=chance.random() < 0.5))
        if optimizer != "schedule":
            pool.append(callbacks.ReduceLROnPlateau(**watch, min_delta=0.3, patience=1))
            pool.append(callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.8))
    names = [f"{what}_{when}" for what in ("train", "epoch", "test") for when in ("begin", "end")]
    if chance.random() < 0.4:
        names += [f"{what}_batch_{when}" for what in ("train", "test") for when in ("begin", "end")]
    call["callbacks"] = [*chance.sample(pool, chance.randint(0, 3)), Witness(seen := [], names)]
    return model, call, seen


@pytest.mark.parametrize("seed", tiered(range(204), range(2), {*range(7, 204)} - {20}))
def test_a_random_program_trains_as_under_model_fit(seed):
    results = []
    for train in (keras.Model.fit, fit):
        (folder := Path(train.__module__)).mkdir()
        model, call, seen = program(seed, folder)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            history = train(model, **call, shuffle=False, verbose=0)
        ran_out = sum("ran out of data" in str(one.message) for one in warned)
        state = [*model.weights, *model.optimizer.variables]
        files = sorted(file.name for file in folder.iterdir())
        results.append((state, history, seen, (history.epoch, ran_out, files)))

    (state, history, seen, rest), (our_state, our_history, our_seen, our_rest) = results
    assert [entry[0] for entry in our_seen] == [entry[0] for entry in seen]
    assert our_rest == rest
    assert_close(our_state, state)
    for ours, theirs in ((our_history.history, history.history), (our_seen, seen)):
        keras.tree.assert_same_structure(ours, theirs)
        flat = (keras.tree.flatten(each) for each in (ours, theirs))
        assert_close(*([v for v in each if not isinstance(v, str | None)] for each in flat))
