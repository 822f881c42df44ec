"""A source that returns a `tf.data` dataset, a `PyDataset` or a generator."""

import sys
import textwrap

import keras
import numpy as np
import pytest
from scipy.spatial import KDTree
from trials import refusal, resumed, sha, trained

import runner
from runner import own_code
from runner.experiment import data
from runner.feeds.streamed import StreamedBlocks
from support import cli, request, write

START = """\
import itertools, os
import keras, numpy as np, tensorflow as tf
N = 60
X = np.random.default_rng(0).normal(size=(20_000, 3)).astype("float32")
Y = (X[:, 0] > 0).astype("int64")
READ = []
def rows(n=N):
    return tf.data.Dataset.from_tensor_slices((X[:n], Y[:n]))
def noisy(x, y):
    return x + tf.random.normal(tf.shape(x), stddev=1e-4), y
def flipped(x, y):
    return tf.cond(tf.random.uniform(()) < 0.5, lambda: x + 1e-4, lambda: x), y
def batches(starts):
    x = np.zeros((8, 3))
    for i in starts:
        READ.append(i)
        x[:] = X[i : i + 8] + np.random.normal(0, 1e-4, (8, 3))
        yield x, Y[i : i + 8]
def endless():
    return batches(itertools.cycle(range(0, 20_000, 8)))
class Batches(keras.utils.PyDataset):
    num_batches = 8
    def __getitem__(self, i):
        return next(batches([8 * i]))
"""
X = np.random.default_rng(0).normal(size=(20_000, 3)).astype("float32")
Y = (X[:, 0] > 0).astype("int64")
MINE = ("data=mine", "model.hidden=[]", "compile=graph", "train.batch_size=8")
WITH_VAL = "return dict(train={}, val=(X[-50:], Y[-50:]))"


def function(body):
    lines = textwrap.indent(textwrap.dedent(body), "    ")
    write("mine.py", f"{START}def load(path=None):\n{lines}\n")
    write("conf/data/mine.yaml", "_target_: mine.load\npath: null")


def loaded(body, project, *overrides):
    function(body)
    own_code.search_in(project)
    return data.load(request("data=mine", *overrides).config)


def fed(dataset, steps, size=8):
    """The inputs, targets and rows of the first steps, without padding."""
    dataset.stream.started = True
    examples, _, real = StreamedBlocks(dataset.stream, size, steps).block(0, 0)
    return [np.asarray(part)[np.ravel(real)] for part in (*examples.data, examples.row)]


def origins(x):
    """Which row of X each example is, whatever noise it has."""
    return KDTree(X).query(x)[1]


@pytest.mark.parametrize(
    "train", ["rows(64).map(noisy).batch(8)", "batches(range(0, 64, 8))", "Batches()"]
)
def test_batches_keep_their_order_and_each_epoch_draws_anew(train, project):
    x, y, _ = fed(loaded(WITH_VAL.format(train), project), steps=24)
    np.testing.assert_array_equal(origins(x), np.tile(np.arange(64), 3))
    np.testing.assert_array_equal(y, np.tile(Y[:64], 3))
    assert len(np.unique(x, axis=0)) == 3 * 64


def test_describing_a_pipeline_draws_nothing_in_advance(project):
    dataset = loaded(
        """
        signature = tf.TensorSpec((8, 3)), tf.TensorSpec((8,), "int64")
        return tf.data.Dataset.from_generator(endless, output_signature=signature).prefetch(99)""",
        project,
        "data.read_ahead=80",
    )
    assert (dataset.spec.input_shape, list(dataset.splits)) == ((3,), ["train"])
    # One batch for its form, the sample, and another reading that gives up after as many.
    assert len(sys.modules["mine"].READ) == 1 + 10 + 2 + 11


def test_single_examples_are_shuffled_anew_and_each_comes_once_in_an_epoch(project):
    one, other = origins(fed(loaded(WITH_VAL.format("rows()"), project), 16)[0]).reshape(2, 60)
    assert sorted(one) == sorted(other) == list(range(60))
    assert one.tolist() != other.tolist()


def test_an_endless_stream_trains_as_under_keras_and_is_read_only_as_far_as_needed():
    function(WITH_VAL.format("endless()"))
    start = trained(*MINE, "optimizer=sgd", "data.normalize=false", steps=0)
    run = trained(*MINE, "optimizer=sgd", "data.normalize=false", steps=200)
    assert len(sys.modules["mine"].READ) < 600  # Of 2,500 in a cycle.

    model, node = runner.load(start, "last"), run.config["optimizer"]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(
        keras.optimizers.SGD(node["learning_rate"], node["momentum"]), loss, jit_compile=False
    )
    model.fit(X[:1600], Y[:1600], batch_size=8, shuffle=False, verbose=0)
    for ours, theirs in zip(runner.load(run, "last").weights, model.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize(
    "train",
    [
        "rows().shuffle(60).map(noisy).batch(8)",
        pytest.param("endless()", marks=pytest.mark.exhaustive),
        pytest.param("batches(range(0, 64, 8))", marks=pytest.mark.exhaustive),
        pytest.param("Batches()", marks=pytest.mark.exhaustive),
    ],
)
def test_a_resume_a_fork_and_a_replay_go_on_at_the_same_place(train):
    function(WITH_VAL.format(train))
    whole = trained(*MINE, "checkpoint.every=100", "name=whole", steps=150)
    run = resumed(trained(*MINE, steps=77), "train.steps=150")
    assert sha(run) == sha(whole)
    assert run.summary["exact"]

    assert cli("fork", whole.dir, "--step", "130", "name=fork").code == 0
    fork = runner.Run("outputs/fork")
    assert (sha(fork), fork.summary["exact"]) == (sha(whole), True)
    assert fork.summary["fork"]["replay"]["reproduced"]


def test_an_edit_of_the_loss_is_refused_on_resume_unless_it_changes_nothing_or_data_did():
    def loss(factor):
        formula = f"{factor} * tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)"
        write("own.py", f"import tensorflow as tf\ndef loss(y, logits): return {formula}")
        sys.modules.pop("own", None)

    function(WITH_VAL.format("((x + os.path.exists('shift'), y) for x, y in endless())"))
    write("conf/loss/own.yaml", "_target_: own.loss")
    loss("1")
    words = (*MINE, "loss=own", "checkpoint.every=60", "data.read_ahead=80")
    whole, run = trained(*words, steps=210), trained(*words, steps=140)
    loss("3.0")
    refused = cli("resume", run.dir, "train.steps=210")
    assert (refused.code, "now gives" in refused.err) == (2, True)
    loss("1.00")
    assert (sha(resumed(run, "train.steps=210")), run.summary["exact"]) == (sha(whole), True)
    write("shift", "")
    assert not resumed(whole, "train.steps=211").summary["exact"]


def test_a_stream_that_does_not_repeat_goes_on_and_says_so():
    late = "x + (i > 200) * np.random.default_rng().normal()"
    function(WITH_VAL.format(f"(({late}, y) for i, (x, y) in enumerate(endless()))"))
    summary = resumed(trained(*MINE, steps=300), "train.steps=310").summary
    assert (summary["status"], summary["step"], summary["exact"]) == ("finished", 310, False)
    assert "step 300" in summary["exact_reason"]


def test_data_that_once_changed_bars_a_replay_though_later_only_rounding_varies(monkeypatch):
    monkeypatch.setattr("runner.training.trainer.may_vary", lambda: True)
    shifted = "((x + (i > 200) * os.path.exists('shift'), y) for i, (x, y) in enumerate(endless()))"
    function(WITH_VAL.format(shifted))
    run = trained(*MINE, steps=300)
    assert cli("fork", run.dir, "--step", "299").code == 0
    write("shift", "")
    resumed(resumed(run, "train.steps=310"), "train.steps=320")
    refused = cli("fork", run.dir, "--step", "299")
    assert (refused.code, "gave other examples" in refused.err) == (2, True)


@pytest.mark.parametrize("n", [60, 6000])
@pytest.mark.parametrize("steps", ["", ".shuffle(1000).batch(29, True)", ".batch(64).map(noisy)"])
def test_examples_held_out_of_a_stream_are_never_trained_on(n, steps, project):
    dataset = loaded(f"return rows({n}){steps}", project)
    held = set(origins(dataset.splits["val"].x))
    seen = set(origins(fed(dataset, 3 * -(-n // 100), size=100)[0]))
    assert not held & seen
    assert len(held) == pytest.approx(0.2 * min(n, 5120), rel=0.1)
    assert len(seen) == pytest.approx(0.8 * n, rel=0.03)


@pytest.mark.parametrize(
    "train",
    [
        "rows().repeat()",
        "endless()",
        "rows().map(noisy).shuffle(60)",
        "rows().shuffle(60).map(flipped)",
        "rows().repeat(5).map(noisy)",
        "rows(6000).repeat(2).batch(500).map(noisy)",
        "rows().map(noisy).concatenate(rows().map(noisy))",
        "batches([*range(0, 64, 8)] * 3)",
    ],
)
def test_nothing_is_held_out_where_an_example_could_not_be_known_again(train, project, caplog):
    assert "val" not in loaded(f"return {train}", project).splits
    assert "Return a val split" in caplog.text


@pytest.mark.parametrize("val", ["", ".map(noisy)", ".batch(4).cache()"])
def test_take_and_skip_after_a_reshuffle_are_refused(val, project):
    body = (
        "all = rows().shuffle(60{})\nreturn dict(train=all.skip(20).shuffle(9), val=all.take(20){})"
    )
    fixed = loaded(body.format(", reshuffle_each_iteration=False", val), project)
    assert not set(origins(fixed.splits["val"].x)) & set(origins(fed(fixed, 15)[0]))
    function(body.format("", val))
    del sys.modules["mine"]
    assert "reshuffle_each_iteration=False" in refusal("data=mine")


def test_repeated_examples_are_held_out_only_if_they_are_unaltered(project):
    splits = loaded("return rows().repeat(5)", project, "data.read_ahead=all").splits
    assert not set(origins(splits["val"].x)) & set(origins(splits["train"].x))
    function("return rows().repeat(5).map(noisy)")
    del sys.modules["mine"]
    assert "Give each example once" in refusal("data=mine", "data.read_ahead=all")


SPLITS = """
mixed, pairs = rows().shuffle(60), lambda some: ((X[i], Y[i]) for i in some)
part = lambda keep: mixed.enumerate().filter(lambda i, _: keep(i)).map(lambda _, row: row)
form = ("float32", "int64"), ((3,), ())
made = lambda order: tf.data.Dataset.from_generator(lambda: pairs(order(N)), *form)
order = np.random.default_rng(len(READ)).permutation(N)  # Another in each call.
def headed(low, high):  # Two sources of one length, with the same first row.
    picked = np.r_[0, low:high]
    return mixed.from_tensor_slices((X[picked], Y[picked])).skip(1).shuffle(9)
rng = np.random.default_rng(0)
drawn = lambda low, high, count: (rng.integers(low, high) for _ in range(count))
READ.append(0)
return dict({})"""


@pytest.mark.parametrize(
    ("splits", "says"),
    [
        ("train=part(lambda i: i % 5 > 0).map(noisy), val=part(lambda i: i % 5 < 1)", "reshuffle"),
        ("train=rows().shuffle(9).shard(2, 0), val=rows().shuffle(9).shard(2, 1)", "reshuffle"),
        ("train=mixed.shard(2, 0).map(noisy), val=mixed.shard(2, 1)", "reshuffle"),
        ("train=(X[N:99], Y[N:99]), val=mixed.skip(30), test=mixed.take(30)", "val and test"),
        ("train=pairs(order[20:]), val=(X[order[:20]], Y[order[:20]])", "fixed seed"),
        ("train=pairs(order[20:]), test=pairs(order[:20])", "fixed seed"),
        ("train=((X[i], 0.5) for i in order[20:]), val=((X[i], 0.5) for i in order[:20])", "seed"),
        (
            "train=made(np.random.permutation).skip(20).map(noisy), "
            "val=made(np.random.permutation).take(20)",
            "fixed seed",
        ),
    ],
)
def test_splits_that_would_trade_examples_are_refused(splits, says):
    function(SPLITS.format(splits))
    assert says in refusal("data=mine")


@pytest.mark.parametrize(
    "splits",
    [
        "train=mixed.filter(lambda x, _: x[1] > 0), val=mixed.filter(lambda v, _: v[1] <= 0)",
        "train=mixed.take(50), val=rows(99).skip(N).shuffle(9).take(20)",
        "train=mixed.shard(2, 0), val=rows(99).skip(N).shuffle(9).take(20)",
        "train=rows(99).take(N).shuffle(9).skip(5), val=rows(99).skip(N).shuffle(9).take(20)",
        "train=mixed.skip(5), val=mixed.from_tensor_slices((X[N:99], Y[N:99])).shuffle(9).take(20)",
        "train=headed(0, N).shard(2, 0), val=headed(N, 2 * N).take(20)",
        "train=pairs(drawn(0, N, 2000)), val=pairs(drawn(N, 99, 20))",
        "train=made(range).skip(20), val=made(range).take(20).shuffle(20).map(flipped)",
        "train=pairs(order), val=rows(99).skip(N).shuffle(39).map(noisy)",
        "train=pairs(order), val=((X[i := np.random.randint(N, 99)], Y[i]) for _ in range(20))",
        "train=pairs(order), val=(X[N:99], Y[N:99])",
    ],
)
def test_splits_that_stay_apart_may_be_shuffled_sampled_and_augmented(splits, project, caplog):
    dataset = loaded(SPLITS.format(splits), project)
    assert not set(origins(dataset.splits["val"].x)) & set(origins(fed(dataset, 20)[0]))
    assert not caplog.text


def test_held_out_examples_that_are_all_new_in_each_call_get_a_warning(project, caplog):
    loaded(SPLITS.format("train=pairs(order), val=(X[N:99] + len(READ), Y[N:99])"), project)
    assert "its scores leak" in caplog.text


@pytest.mark.parametrize(
    ("y", "loss"),
    [
        ("np.eye(3)[kind]", "auto"),
        ("np.eye(3)[kind] * 0.7 + 0.1", "cross_entropy"),
        ("{'kind': np.eye(3)[kind], 'sign': Y[:18_000, None]}", "auto"),
        ("np.array([[1, 1], [0, 1], [1, 0]])[kind]", "binary_cross_entropy"),
        ("np.linspace(0, 9, 18_000)", "auto"),
    ],
)
def test_validation_is_taken_from_all_of_a_sorted_stream(y, loss, project):
    body = f"kind = np.arange(18_000) // 6000\nreturn rows().from_tensor_slices((X[:18_000], {y}))"
    val = loaded(body, project, f"loss={loss}").splits["val"]
    np.testing.assert_allclose(np.bincount(origins(val.x) // 6000), [1200] * 3, rtol=0.1)


@pytest.mark.parametrize(
    "y", ["np.eye(500)[np.random.default_rng(0).integers(0, 500, 4000)]", "np.arange(4000) / 7"]
)
def test_batches_with_many_classes_or_a_trend_keep_their_order_beside_a_val(y, project):
    train = "rows().from_tensor_slices((X[:4000], y)).batch(32)"
    dataset = loaded(f"y = {y}\nreturn dict(train={train}, val=(X[-9:], y[-9:]))", project)
    assert len(dataset.splits["train"]) == 1024
    np.testing.assert_array_equal(origins(fed(dataset, 3)[0])[:20], range(20))


def test_augmented_windows_of_a_series_give_validation(project):
    windows = "keras.utils.timeseries_dataset_from_array(X[:101], X[1:101, 1], 1, batch_size=10)"
    assert len(loaded(f"return {windows}.map(noisy)", project).splits["val"]) == 20


def test_a_dataset_whose_first_axes_are_open_gives_batches_of_one_feature(project):
    made = "lambda: [(X[:50, 1], X[:50, 2])], output_signature=(tf.TensorSpec((None,)),) * 2"
    dataset = loaded(f"return tf.data.Dataset.from_generator({made})", project)
    assert dataset.splits["train"].x.shape == (40, 1)


def test_validation_from_a_sample_that_stays_sorted_gets_a_warning(project, caplog):
    loaded(
        "return rows().from_tensor_slices((X, np.sort(X[:, 0])))", project, "data.read_ahead=200"
    )
    assert "seem sorted" in caplog.text


def test_a_picture_and_its_mask_that_are_read_as_a_batch_get_a_warning(project, caplog):
    loaded("return ((np.ones((8, 8, 3)) * x, np.eye(8)) for x in X[:9])", project)
    assert "(8, 8, 3), (8, 8), which are read as a batch" in caplog.text


def test_a_stream_that_is_sorted_by_class_is_read_until_its_classes_are_known(project):
    train = "tf.data.Dataset.from_tensor_slices((X[:9000], np.arange(9000) // 1500)).batch(50)"
    dataset = loaded(f"return {train}", project, "data.val_fraction=0")
    assert dataset.spec.class_counts == [1500] * 6
    assert set(fed(dataset, 12)[1]) == set(range(6))


def test_a_class_that_the_sample_lacked_stops_the_run():
    function("return ((x, y + 2 * (i > 130)) for i, (x, y) in enumerate(endless()))")
    result = cli("train", "tracking=none", *MINE, "train.steps=300", "data.val_fraction=0")
    assert result.code == 1
    assert "data.read_ahead" in result.err


def test_epochs_count_a_stream_of_unknown_length():
    function(WITH_VAL.format("rows(2001).filter(lambda x, y: True).batch(50)"))
    run = runner.train(["tracking=none", *MINE, "train.epochs=2"], quiet=True)
    assert run.trace()["train/weight"].sum() == 2 * 2001


def test_an_endless_stream_has_no_epochs():
    function("return rows().repeat()")
    assert "train.steps" in cli("train", "tracking=none", *MINE, "train.epochs=1").err


def test_batches_of_varying_shape_reach_the_model_unpadded():
    function("""
        def made(seed, count):
            random = np.random.default_rng(seed)
            for _ in count:
                x = random.normal(5, 2, (random.integers(3, 9), random.integers(2, 40), 2))
                yield x, x[:, :, 0].mean(1)
        return dict(train=made(0, itertools.count()), val=made(1, range(12)))""")
    write(
        "net.py",
        textwrap.dedent("""
        import keras
        def build(shape, outputs):
            pool = keras.layers.GlobalAveragePooling1D()
            return keras.Sequential([keras.Input(shape), pool, keras.layers.Dense(outputs)])"""),
    )
    own = ("model=file", "model.path=net.py", "train.batch_size=8", "optimizer.learning_rate=0.05")
    run = trained("data=mine", *own, steps=300)
    assert run.summary["metrics"]["val/rmse"] < 1e-3
    x = np.random.default_rng(0).normal(5, 2, (4, 77, 2))
    np.testing.assert_allclose(runner.load(run)(x)[:, 0], x[:, :, 0].mean(1), atol=1e-2)


def test_a_task_that_orders_the_examples_itself_gets_them_all():
    function("return rows(3000)")
    run = trained("data=mine", "task=triplet", "compile=eager", steps=0)
    assert run.summary["examples"] == {"train": 2400, "val": 600}
    assert run.config["data"]["read_ahead"] == "all"
