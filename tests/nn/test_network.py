import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from against_fit import assert_fit_learns, descended, given, stack
from keras import layers
from trials import refusal, resumed, sha, trained

import runner
from runner.data import dataset
from runner.data.dataset import Spec
from runner.experiment.origin import stored_spec
from runner.nn.network import Network
from support import Launcher, cli, request, tiered, write

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(5, 2, (12, 3)).astype(np.float32)
LABELS = np.arange(12) % 2
PIXELS = RANDOM.integers(0, 256, (12, 4, 4, 3)).astype(np.uint8)
IDS = RANDOM.integers(0, 5, (12, 3))

ARGUMENTS = {
    "Rescaling": {"scale": 1 / 255},
    "Normalization": {"mean": 128.0, "variance": 4096.0},
    "Discretization": {"bin_boundaries": [100.0, 200.0]},
    "CategoryEncoding": {"num_tokens": 5},
    "IntegerLookup": {"vocabulary": [1, 2, 3]},
    "RandomPosterization": {"factor": 4, "value_range": (0, 255)},
    "ContrastLimitedAdaptiveHistogramEqualization": {"tile_grid_size": (2, 2)},
    "RandomFlip": {"mode": "horizontal"},
}
REQUIRED = {"factor": 0.3, "height_factor": 0.3, "width_factor": 0.3, "rate": 0.3, "stddev": 0.3}
REQUIRED |= {"height": 3, "width": 3, "num_bins": 4, "input_dim": 5, "output_dim": 2}
REQUIRED |= {"value_range": (0, 255)}
ON_IDS = ("Embedding", "ReversibleEmbedding", "CategoryEncoding", "IntegerLookup", "Hashing")
RAW = (*ON_IDS, "Rescaling", "Normalization", "Discretization", "Masking")
SHAPES = {"SpatialDropout1D": (12, 16, 3), "SpatialDropout3D": (12, 2, 2, 4, 3)}
# These take text, sound, boxes, several inputs or other layers.
OTHER = ("StringLookup", "TextVectorization", "MelSpectrogram", "STFTSpectrogram", "Pipeline")
OTHER += ("MaxNumBoundingBoxes", "HashedCrossing", "ActivityRegularization")
LAYERS = [
    name
    for name, kind in vars(keras.layers).items()
    if inspect.isclass(kind) and name not in OTHER
    if name in RAW or {"preprocessing", "regularization"} & set(kind.__module__.split("."))
]


class Spy(keras.Layer):
    """Notes the values that pass through in training, as float32."""

    def __init__(self, seen):
        super().__init__()
        self.note = lambda x: seen.append(np.array(x, np.float32))

    def call(self, x, training=False):
        if training and hasattr(x, "numpy"):
            self.note(x)
        return x

    def compute_output_shape(self, shape):
        return shape


@pytest.mark.filterwarnings("ignore:.*mask attached")
@pytest.mark.parametrize(
    "name", tiered(LAYERS, ["Rescaling", "RandomBrightness"], ["Equalization"])
)
def test_every_random_or_scaling_layer_gets_the_values_it_expects_and_trains_as_in_fit(name):
    kind = getattr(layers, name)
    parameters = inspect.signature(kind).parameters.items()
    needed = {k: REQUIRED.get(k) for k, p in parameters if p.default is p.empty and k != "kwargs"}
    x = IDS if name in ON_IDS else PIXELS.reshape(SHAPES.get(name, PIXELS.shape))
    before, after, made = [], [], []

    def make(shape, outputs):
        made.append(layer := kind(**needed | ARGUMENTS.get(name, {})))
        if name == "Equalization":  # Keras can't call it on a symbolic tensor directly.
            layer = layers.Pipeline([layer])
        inputs = keras.Input(shape, dtype="int32" if name in ON_IDS else "float32")
        features = Spy(after)(keras.ops.cast(layer(Spy(before)(inputs)), "float32"))
        made.append(top := keras.Sequential([layers.Flatten(), layers.UnitNormalization()]))
        top.add(layers.Dense(outputs))
        return keras.Model(inputs, top(features))

    # With one target for all, the order of a batch doesn't matter.
    y = np.zeros((12, 1), np.float32)
    _, _, learned = descended(make, (x, y), "loss=mae")
    layer, top = made
    seen = np.sort(before[-1], None)
    if name in RAW or hasattr(layer, "value_range"):
        np.testing.assert_array_equal(seen, np.sort(x, None))
    else:
        assert seen.max() < 3
    assert_fit_learns(learned[-2:], top, "mae", [(drawn, y) for drawn in after[-2:]])


class Lazy(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        self.head = layers.Dense(outputs)

    def build(self, shape):
        self.table = layers.Embedding(5, 4)

    def call(self, ids):
        return self.head(keras.ops.mean(self.table(ids), 1))


def test_a_subclassed_model_that_makes_its_embedding_late_gets_raw_ids():
    made = []
    words = given(lambda shape, outputs: made.append(Lazy(outputs)) or made[-1], (IDS, LABELS))
    model = runner.load(trained(*words, steps=1))
    np.testing.assert_array_equal(model(IDS), made[-1](IDS))


def test_the_header_says_why_inputs_are_not_scaled_and_a_key_scales_them_anyway():
    words = given(stack(lambda: layers.Rescaling(0.5)), (X, LABELS))
    words += ("data.val_fraction=0",)
    shown = cli("train", "tracking=none", "train.steps=0", *words)
    assert "as they are, since the model has Rescaling" in shown.out + shown.err
    model = runner.load(trained(*words, "train.scale_inputs=always", steps=0))
    kernel, bias = model.get_weights()
    expected = 0.5 * (X - X.mean(0)) / X.std(0) @ kernel + bias
    np.testing.assert_allclose(model(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    "scale", [lambda: layers.Rescaling(1 / 255), lambda: layers.Lambda(lambda x: x / 255)]
)
def test_an_encoder_that_scales_its_own_input_gets_raw_values(scale):
    words = given(stack(scale, layers.Flatten), (PIXELS, LABELS))
    model = runner.load(trained(*words, "task=triplet", steps=0))
    kernel, bias = model.get_weights()
    expected = PIXELS.reshape(12, -1) / 255 @ kernel + bias
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(model(PIXELS), expected, atol=1e-5)


def test_a_predict_step_is_refused_and_ignored_without_keras_semantics():
    def make(shape, outputs):
        x = keras.Input(shape)
        own = dict.fromkeys(["predict_step", "train_step"], lambda *_: 1 / 0)
        model = type("Own", (keras.Model,), own)(x, layers.Dense(outputs)(x))
        model.compile("sgd", "hinge")
        return model

    words = given(make, (X, LABELS))
    assert "predict_step" in refusal(*words)
    assert trained(*words, "train.keras_semantics=false", steps=1).summary["step"] == 1


def test_a_model_that_already_exists_keeps_its_softmax_and_refuses_another_precision():
    model = stack(activation="softmax")((3,), 2)
    words = (*given(lambda *_: model, (X, LABELS)), "data.normalize=false")
    logits = runner.load(trained(*words, steps=2), "last")(X)
    np.testing.assert_allclose(logits, X @ model.get_weights()[0] + model.get_weights()[1], 1e-5)
    np.testing.assert_allclose(model(X), keras.ops.softmax(logits), 1e-5)
    assert "would not apply" in refusal(*words, "precision=mixed_bfloat16")


def test_jobs_that_share_a_model_that_already_exists_each_start_from_its_first_weights():
    model, launcher = stack()((3,), 2), Launcher()
    words = (*given(lambda *_: model, (X, LABELS)), "tracking=none", "train.steps=2")
    assert len({sha(launcher.train(request(*words, f"name={name}"))) for name in "ab"}) == 1


def test_what_one_run_froze_in_a_model_that_already_exists_trains_in_the_next():
    body = layers.Dense(3, name="fixed", trainable=False), layers.BatchNormalization(name="norm")
    model = keras.Sequential([keras.Input((3,)), *body, layers.Dense(2, name="head")])
    words = given(lambda *_: model, (X, LABELS))

    def moved(*groups):
        before = model.get_weights()
        trained(*words, *groups, "data.val_fraction=0", steps=1)
        changed = (
            w for w, old in zip(model.weights, before, strict=True) if (w.numpy() != old).any()
        )
        return {weight.path.split("/")[-2] + "/" + weight.name for weight in changed}

    head = moved("groups.body.exclude=head", "groups.body.frozen=true")
    assert head == {"head/kernel", "head/bias"}
    assert moved() - head == {f"norm/{weight.name}" for weight in body[1].weights}


def test_a_step_that_was_assigned_to_the_model_runs_too():
    model = stack()((3,), 2)
    model.train_step = lambda data: 1 / 0
    with pytest.raises(ZeroDivisionError):
        trained(*given(lambda *_: model, (X, LABELS)))


def test_a_table_is_not_scaled_for_a_model_that_scales_it_but_its_targets_are():
    x, y = X[:, :1], 1000 * X[:, 1]
    write("a.csv", "a,y\n" + "".join(f"{a},{b}\n" for a, b in zip(x[:, 0], y, strict=True)))
    words = given(stack(lambda: layers.Rescaling(0.5)), None)[::2]
    words += ("data=csv", "data.path=a.csv", "data.target=y", "data.val_fraction=0", "name=a")
    run = resumed(trained(*words, steps=1), "train.steps=2")
    (column,) = stored_spec(run).encoding["columns"]
    assert (column["mean"], column["scale"]) == (0, 1)
    kernel, bias = (model := runner.load(run, "last")).get_weights()
    expected = (0.5 * x @ kernel + bias) * y.std() + y.mean()
    np.testing.assert_allclose(model({"a": x}), expected, 1e-4)
    assert sha(trained(*words, "name=whole", steps=2)) == sha(run)


def test_a_frozen_bfloat16_layer_is_saved_and_resumed():
    words = given(stack(lambda: layers.Dense(4, dtype="bfloat16", trainable=False)), (X, LABELS))
    whole, part = trained(*words, steps=2), trained(*words, steps=1)
    assert sha(resumed(part, "train.steps=2")) == sha(whole)
    np.testing.assert_array_equal(*(runner.load(whole, at).get_weights()[0] for at in (0, "last")))


def test_an_input_declared_without_axes_is_fed_without_axes():
    made = []

    def make(shape, outputs):
        ids = keras.Input((), dtype="int32")
        made.append(keras.Model(ids, layers.Embedding(5, outputs)(ids)))
        return made[-1]

    model = runner.load(trained(*given(make, (IDS[:, 0], LABELS)), steps=1))
    np.testing.assert_array_equal(model(IDS[:, 0]), made[-1].get_weights()[0][IDS[:, 0]])
    assert made[-1]._inbound_nodes[-1].input_tensors[0].shape == (None,)


class Scaling(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = keras.Sequential([layers.Flatten(), layers.Dense(2)])

    def call(self, x):
        return self.head(x / 127.5 - 1)


def starting_with(start):
    def make(shape, outputs):
        x = keras.Input(shape)
        return keras.Model(x, layers.Dense(outputs)(layers.Flatten()(start(x))))

    return make


PREPROCESSING = {
    "lambda": starting_with(lambda x: layers.Lambda(lambda x: x / 255)(x)),
    "reshaped": starting_with(lambda x: layers.Reshape((-1,))(x) - np.arange(48.0, dtype="f")),
    "resized": starting_with(
        lambda x: keras.applications.mobilenet_v2.preprocess_input(layers.Resizing(2, 2)(x))
    ),
    "bgr": starting_with(keras.applications.resnet50.preprocess_input),
    "log": starting_with(keras.ops.log1p),
    "ids": starting_with(lambda x: keras.ops.one_hot(keras.ops.cast(x, "int32"), 256)),
    "subclass": lambda *_: Scaling(),
    "clipped": starting_with(lambda x: keras.ops.clip(x, 0, 255) / 255),
    "floored": starting_with(lambda x: keras.ops.log(keras.ops.maximum(x, 1e-3))),
    "pooled": starting_with(lambda x: keras.ops.mean(x, -1) / 255),
    "threshold": starting_with(lambda x: keras.ops.cast(x > 128, "float32")),
    "root": starting_with(lambda x: keras.ops.sqrt(keras.ops.abs(x))),
    "hour": starting_with(lambda x: x % 24),
    "tens": starting_with(lambda x: x // 10),
    "inverse": starting_with(lambda x: x**-1),
    "base": starting_with(lambda x: 1.01**x),
    "rounded": starting_with(keras.ops.round),
    "distance": starting_with(layers.Lambda(lambda x: tf.math.squared_difference(x, 50.0))),
    "powers": starting_with(layers.Lambda(lambda x: x ** tf.linspace(1.0, 2.0, 3) / 255)),
    "gamma": starting_with(lambda x: x**0.45),
    "patches_scaled": starting_with(lambda x: keras.ops.image.extract_patches(x, 2) / 255),
}
PLAIN = {
    "batch_norm": starting_with(lambda x: layers.BatchNormalization()(x)),
    "layer_norm": starting_with(lambda x: layers.LayerNormalization()(x)),
    "residual": starting_with(lambda x: (x + 0.1 * layers.Dense(3)(x)) / 2),
    "skip": starting_with(lambda x: 0.5 * layers.Concatenate()([x, layers.Dense(3)(x)])),
    "rms_norm": starting_with(lambda x: layers.RMSNormalization()(x)),
    "group_norm": starting_with(lambda x: layers.GroupNormalization(1)(x)),
    "unit_norm": starting_with(lambda x: layers.UnitNormalization()(x)),
    "padded": starting_with(lambda x: layers.MaxPooling2D()(layers.ZeroPadding2D()(x))),
    "recurrent": starting_with(lambda x: layers.LSTM(2)(x[:, 0])),
    "attention": starting_with(lambda x: layers.Attention()([x[:, 0], x[:, 0]])),
    "square": starting_with(lambda x: x * x + x**2),
    "patches": starting_with(lambda x: keras.ops.image.extract_patches(x, 2)),
    "grey": starting_with(keras.ops.image.rgb_to_grayscale),
    "antialiased": starting_with(lambda x: layers.Resizing(2, 2, antialias=True)(x)),
    "pooling": starting_with(lambda x: layers.Lambda(lambda x: keras.ops.mean(x, 1))(x)),
    "dropout": starting_with(lambda x: layers.Dropout(1e-9)(x, training=True)),
}


@pytest.mark.parametrize("name", PREPROCESSING | PLAIN)
def test_a_model_gets_raw_inputs_only_if_it_preprocesses_them_by_any_means(name):
    spec = Spec((4, 4, 3), 2, "classes", input_scaling=dataset.Scaling([0.0], [255.0]))
    network, x = Network((PREPROCESSING | PLAIN)[name], spec), np.float32(PIXELS)
    expected = network.core(x if name in PREPROCESSING else x / 255)
    np.testing.assert_allclose(network.model(x), expected, atol=1e-5)


def test_a_run_of_a_model_that_preprocesses_says_so_and_loads_as_it_was_trained():
    model = Scaling()
    words = given(lambda *_: model, (PIXELS, LABELS))
    shown = cli("train", "tracking=none", "train.steps=1", "name=run", *words)
    assert "since the model preprocesses them itself" in shown.out + shown.err
    x = np.float32(PIXELS)
    np.testing.assert_allclose(runner.load("outputs/run", "last")(x), model(x), atol=1e-6)


class Head(layers.Dense):
    def __init__(self, units):
        super().__init__(units, "softmax")


def two(x, units, activation):
    return [layers.Dense(units, activation)(x) for _ in range(2)]


SOFTMAXES = {
    "tensorflow's": lambda x: layers.Dense(2, tf.nn.softmax)(x),
    "subclassed": lambda x: Head(2)(x),
    "regularized": lambda x: layers.Dense(2, "softmax", activity_regularizer="l2")(x),
    "ensemble": lambda x: layers.Average()(two(x, 2, "softmax")),
    "pooled": lambda x: keras.ops.mean(layers.Dense(2, "softmax")(x[..., None]), 1),
    "last step": lambda x: layers.Dense(2, "softmax")(x[..., None])[:, -1],
}
SIGMOIDS = {
    "second of two": lambda x: layers.Dense(2, "softmax")(x)[:, 1:],
    "function": lambda x: layers.Dense(1, lambda y: keras.ops.sigmoid(y))(x),
    "largest": lambda x: keras.ops.max(layers.Dense(1, "sigmoid")(x[..., None]), 1),
}


def ending_in(end):
    return lambda shape, _: keras.Model(x := keras.Input(shape), end(x))


@pytest.mark.parametrize("name", SOFTMAXES | SIGMOIDS)
def test_probabilities_are_learned_as_in_fit_however_the_model_makes_them(name):
    make, x = ending_in((SOFTMAXES | SIGMOIDS)[name]), X - 5
    _, model, learned = descended(make, (x, LABELS), "data.normalize=false")
    loss = "sparse_categorical_crossentropy" if name in SOFTMAXES else "binary_crossentropy"
    assert_fit_learns(learned, model, loss, [(x, LABELS)] * 2)


UNITS = {
    "stretched": lambda y: 4 * keras.ops.sigmoid(y) + 1,
    "rescaled": lambda y: layers.Rescaling(2.0, 3.0)(y),
    "rescaled and sliced": lambda y: (2 * y)[:, :1],
    "cropped": lambda y: layers.Cropping1D((0, 1))(layers.RepeatVector(2)(keras.ops.tanh(y)))[:, 0],
    "clipped": lambda y: layers.ReLU(max_value=100.0)(y),
    "unit length": lambda y: layers.UnitNormalization()(y),
    "cosine": lambda y: layers.Dot(1, normalize=True)([layers.Dense(3)(y), layers.Dense(3)(y)]),
    "recurrent": lambda y: layers.GRU(1)(y[..., None]),
}


@pytest.mark.parametrize("units", UNITS.values(), ids=UNITS)
def test_a_model_that_sets_the_units_of_its_output_answers_in_them(units):
    spec = Spec((3,), 1, "numbers", target_scaling=dataset.Scaling([3.0], [1.5]))
    network = Network(ending_in(lambda x: units(layers.Dense(1)(x))), spec)
    np.testing.assert_allclose(network.model(X), network.core(X), rtol=1e-6)
