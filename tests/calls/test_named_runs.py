"""Running the same program again."""

import collections
import dataclasses
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, layers, optimizers

from fits import Interrupt, X, Y, assert_close, fit, interrupted, line, same_weights
from runner import ConfigError, Run
from runner.calls import record
from support import tiered, wait_for, write


class Jitter(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(0)

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return X[index::3] + self.random.normal(0, 0.1, (16, 4)), Y[index::3]


def noisy():
    while True:
        yield X[:16] + np.random.normal(0, 0.1, (16, 4)), Y[:16]


def pipeline():
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(48).batch(16)
    return dataset.map(lambda x, y: (x + tf.random.normal(tf.shape(x), 0, 0.1), y))


DATA = {
    "arrays": lambda: {"x": X, "y": Y, "batch_size": 16, "validation_data": (X, Y)},
    "pipeline": lambda: {"x": pipeline(), "validation_data": pipeline(), "shuffle": False},
    "pydataset": lambda: {"x": Jitter(), "validation_data": Jitter()},
    "generator": lambda: {
        "x": noisy(),
        "steps_per_epoch": 3,
        "shuffle": False,
        "validation_data": noisy(),
        "validation_steps": 1,
    },
}


@pytest.mark.parametrize("form", tiered([*DATA, "eager"], ["arrays"], ["pydataset", "eager"]))
def test_a_fit_that_was_interrupted_ends_as_the_unbroken_one(form):
    def program(name):
        model = line(optimizers.Adam(0.1), lambda: layers.Dropout(0.2), run_eagerly=form == "eager")
        stop = callbacks.EarlyStopping(min_delta=0.5, patience=2, restore_best_weights=True)
        hooks = [
            stop,
            callbacks.ReduceLROnPlateau(min_delta=0.5, patience=1, factor=0.7),
            callbacks.LearningRateScheduler(lambda _, rate: rate * 0.9),
            callbacks.CSVLogger(f"{name}.csv"),
            Interrupt(),
        ]
        data = DATA.get(form, DATA["arrays"])()
        history = fit(model, **data, epochs=30, callbacks=hooks, name=name)
        run = history.run
        told = (history.history, history.epoch, stop.best_epoch, hooks[-1].seen, np.random.random())
        return model, told, Path(f"{name}.csv").read_bytes(), run.trace(), run.summary

    model, told, log, trace, summary = program("whole")
    assert 3 < len(told[1]) < 30
    resumed = interrupted(lambda: program("cut"), ("batch", 5), ("epoch", 3))
    for again in (resumed, program("cut")):  # The second has finished, and returns at once.
        assert same_weights(again[0], model)
        assert again[1:3] == (told, log)
        assert again[3].equals(trace)
        assert (again[4]["status"], again[4]["exact"]) == ("finished", True)
        assert again[4]["best"] == summary["best"]


def test_data_that_does_not_repeat_is_trained_on_and_marked():
    def program():
        random = np.random.default_rng()
        batches = ((X + random.normal(size=X.shape), Y) for _ in range(99))
        return fit(
            line(),
            batches,
            steps_per_epoch=2,
            epochs=3,
            shuffle=False,
            callbacks=[Interrupt()],
            name="a",
        )

    summary = interrupted(program, ("batch", 3)).run.summary
    assert (summary["status"], summary["step"], summary["exact"]) == ("finished", 6, False)
    assert "training data gave other batches" in summary["exact_reason"]


@pytest.mark.slow
def test_later_fits_continue_the_run_and_another_compile_starts_a_stage():
    def program(name):
        model, weights = line(), []
        data = {
            "x": pipeline(),
            "epochs": 2,
            "shuffle": False,
            "callbacks": [Interrupt()],
            "name": name,
        }
        for stage in range(3):
            if stage == 2:
                model.compile(optimizers.Adam(0.1), "mae")
            run = fit(model, **data).run
            weights.append((run.dir.name.removeprefix(name), model.get_weights()[0].tolist()))
        return weights

    whole = program("whole")
    assert [folder for folder, _ in whole] == ["", "", "-2"]
    assert interrupted(lambda: program("cut"), ("batch", 8), ("batch", 15)) == whole
    assert Run("outputs/cut").trace()["step"].tolist() == list(range(1, 13))


def test_a_cell_that_is_run_again_after_ctrl_c_goes_on():
    model, whole = line(), line()
    fit(whole, X, Y, 16, 3, callbacks=[Interrupt()])
    history = interrupted(
        lambda: fit(model, X, Y, 16, 3, callbacks=[Interrupt()], name="a"), ("batch", 4)
    )
    assert same_weights(model, whole)
    assert (history.epoch, history.run.summary["step"]) == ([0, 1, 2], 9)


def test_anything_else_under_the_name_is_refused(capsys):
    fit(line(), X, Y, name="a", callbacks=[callbacks.EarlyStopping("loss")])
    summary = Run("outputs/a").summary
    assert not capsys.readouterr().err
    fit(line(), X, Y, name="a", callbacks=[callbacks.EarlyStopping("loss")])
    assert "Not trained again" in capsys.readouterr().err
    others = [
        ("another model", {"model": line(None, layers.ReLU)}),
        ("another model", {"model": line(optimizers.SGD(0.01))}),
        ("other data", {"y": -Y}),
        ("other arguments", {"epochs": 2}),
        ("other arguments", {"callbacks": [callbacks.EarlyStopping("loss", patience=1)]}),
        ("other overrides", {"overrides": ["clip=norm"]}),
    ]
    for words, change in others:
        call = {"model": line(), "x": X, "y": Y, "callbacks": [callbacks.EarlyStopping("loss")]}
        with pytest.raises(ConfigError, match=words):
            fit(**call | change, name="a")
    with pytest.raises(ConfigError, match="another seed"):
        fit(line(seed=1), X, Y, name="a", callbacks=[callbacks.EarlyStopping("loss")])
    assert Run("outputs/a").summary == summary


@pytest.mark.slow
def test_a_program_that_is_killed_ends_with_the_unbroken_weights():
    program = """
        import sys, time
        import keras, numpy as np, runner
        keras.utils.set_random_seed(0)
        x = np.random.normal(size=(64, 4))
        model = keras.Sequential([keras.layers.Dropout(0.1), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        seconds = {30: 600} if __name__ == "__main__" else {}  # It is killed before it can end.
        pause = keras.callbacks.LambdaCallback(lambda epoch, _: time.sleep(seconds.get(epoch, 0)))
        runner.fit(model, x, x[:, 0], 8, 50, 0, [pause], name=NAME, overrides=["tracking=none"])
    """
    write("cut.py", textwrap.dedent(program).replace("NAME", "'cut'"))
    with subprocess.Popen([sys.executable, "cut.py"]) as process:
        saved = Path("outputs/cut/checkpoints")
        wait_for(lambda: len(list(saved.glob("step*"))) > 1 or process.poll() is not None)
        process.send_signal(signal.SIGKILL)
    assert Run("outputs/cut").summary["status"] == "interrupted"
    for name in ("cut", "whole"):
        exec(Path("cut.py").read_text().replace("'cut'", repr(name)), {})
    cut, whole = Run("outputs/cut"), Run("outputs/whole")
    assert cut.summary["weights_sha256"] == whole.summary["weights_sha256"]
    assert cut.trace().equals(whole.trace())


def test_a_cell_that_is_run_again_with_other_data_is_a_later_fit():
    model, targets = line(run_eagerly=True), [-Y, Y]
    history = interrupted(
        lambda: fit(model, X, targets.pop(), 16, callbacks=[Interrupt()], name="a"), ("batch", 2)
    )
    assert history.run.summary["step"] == 2 + 3


def test_a_generator_that_two_fits_share_is_the_same_data_in_a_rerun():
    def program():
        def batches():
            for rows in range(1, 48):
                yield (x := X[rows] * np.ones((4, 1))), x[:, :1]

        model, data = line(run_eagerly=True), batches()
        for _ in range(2):
            fit(model, data, steps_per_epoch=3, shuffle=False, name="a")
        return model

    assert same_weights(program(), program())


@pytest.mark.parametrize("split", ["training", "validation"])
def test_a_generator_goes_on_from_where_finished_fits_had_left_it(split):
    def program(name, fits):
        model, batches = line(run_eagerly=True), ((X, Y + shift) for shift in range(99))
        data = {"x": batches, "steps_per_epoch": 3}
        if split == "validation":
            data = {"x": X, "y": Y, "validation_data": batches, "validation_steps": 3}
        return [fit(model, **data, shuffle=False, name=name).history for _ in range(fits)]

    program("cut", 2)
    assert program("cut", 3) == program("whole", 3)


def test_a_generator_goes_on_from_where_a_callback_had_stopped_an_epoch():
    class Stops(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            self.model.stop_training = batch == 1

    def program(name, fits):
        model, batches = line(run_eagerly=True), ((X, Y + shift) for shift in range(99))
        call = {"steps_per_epoch": 5, "shuffle": False, "name": name}
        return [fit(model, batches, callbacks=[Stops()], **call).history for _ in range(fits)]

    program("cut", 2)
    assert program("cut", 3) == program("whole", 3)


def test_a_stage_is_refused_once_the_stage_before_it_has_changed():
    def program(epochs):
        model = line(run_eagerly=True)
        fit(model, X, Y, 48, epochs, name="a")
        model.compile("sgd", "mae", run_eagerly=True)
        fit(model, X, Y, 48, name="a")

    program(1)
    shutil.rmtree("outputs/a")
    with pytest.raises(ConfigError, match="a-2 was trained with other weights"):
        program(2)


def test_state_in_a_callbacks_own_objects_and_in_layers_is_resumed():
    class Drift(layers.Identity):
        def __init__(self):
            super().__init__()
            self.calls, self.shift = 0, tf.Variable(0.0, trainable=False)

        def call(self, x):
            self.calls += 1
            return x + self.shift.assign_add(0.1) + self.calls

    class Meter:
        total = 0.0

    class Decay(callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.meter = Meter()

        def on_epoch_end(self, epoch, logs=None):
            self.meter.total += 1
            self.model.optimizer.learning_rate = 0.001 / self.meter.total

    def program(name):
        model = keras.Sequential([Drift(), layers.Dense(1, kernel_initializer="zeros")])
        model.compile(optimizers.SGD(0.001), "mse", run_eagerly=True)
        hooks = [Decay(), callbacks.BackupAndRestore(name), Interrupt()]
        model(X)
        fit(model, X, Y, 48, 4, shuffle=False, callbacks=hooks, name=name)
        return model.get_weights()[0].tolist(), model._initial_epoch

    assert interrupted(lambda: program("cut"), ("epoch", 2)) == program("whole")


@pytest.mark.slow
def test_a_resume_after_a_callback_had_the_step_traced_anew_follows_it_and_is_marked():
    def program(name):
        model = line(None, lambda: layers.ReLU(negative_slope=0.5))

        def change(epoch, _):
            if epoch == 1:
                model.layers[1].negative_slope = 0.1
                model.make_train_function(force=True)

        hooks = [callbacks.LambdaCallback(on_epoch_begin=change), Interrupt()]
        return model, fit(model, X, Y, 24, 3, callbacks=hooks, name=name).run.summary

    model, summary = interrupted(lambda: program("cut"), ("batch", 5))
    assert same_weights(model, program("whole")[0])
    assert "traced anew" in summary["exact_reason"]


def test_a_fit_that_returns_at_once_puts_its_best_file_back_or_names_the_lost_copy():
    def program():
        models = [line(seed=0), line(seed=1)]
        for number, model in enumerate(models):
            best = keras.callbacks.ModelCheckpoint("best.weights.h5", save_weights_only=True)
            given = {"name": f"fold{number}", "callbacks": [best], "overrides": ["compile=eager"]}
            fit(model, X, Y, batch_size=48, **given)
            model.load_weights(best.filepath)
        return models

    assert all(map(same_weights, program(), program()))
    (copy,) = Path("outputs/fold0/model_files").iterdir()
    copy.write_bytes(Path("best.weights.h5").read_bytes())
    with pytest.raises(ConfigError, match=f"{copy.name} is missing or damaged"):
        program()
    Path("outputs/fold0/summary.json").unlink()
    with pytest.raises(ConfigError, match=r"fold0 has no summary\.json"):
        program()


@pytest.mark.parametrize(
    "when", tiered(["between", "epoch", "batch", "forced"], ["between"], ["batch", "forced"])
)
def test_a_resume_has_the_traces_of_the_unbroken_run_for_short_batches_and_validation(when):
    """Keras goes on with what a layer was like when each kind of batch first came."""

    def program(train, **name):
        model = line(None, lambda: layers.Dense(3), lambda: layers.LeakyReLU(0.1))
        _, dense, leaky, _ = model.layers

        def change(*_, **__):
            leaky.negative_slope += 0.05
            if when != "forced":
                dense.trainable = False

        hook = {f"on_{when}_end": change} if when in ("epoch", "batch") else {}
        hooks = [callbacks.LambdaCallback(**hook), Interrupt()]
        given = {"shuffle": False, "validation_data": (X, Y), "callbacks": hooks, "verbose": 0}
        train(model, X, Y, 20, 1, **given, **name)
        if when in ("between", "forced"):
            change()
            leaky.call = lambda x: x  # No checkpoint holds this.
            model.make_train_function(force=when == "forced")
            model.make_test_function(force=when == "forced")
        history = train(model, X, Y, 20, 3, **given, **name)
        return [*model.get_weights(), history.history["val_loss"]]

    resumed = interrupted(lambda: program(fit, name="cut"), ("batch", 7))
    assert_close(resumed, program(keras.Model.fit))
    assert Run("outputs/cut").summary["exact"]


Pair = collections.namedtuple("Pair", "x y")


@pytest.mark.parametrize("kind", ["named tuple", "key like a secret's"])
def test_a_resume_has_the_traces_for_batches_in_any_container(kind):
    class Own(keras.Model):
        def train_step(self, data):
            return super().train_step((data["token"], data["y"]) if "key" in kind else data[:])

        def test_step(self, data):
            return {"loss": tf.reduce_mean(tf.nest.flatten(data)[0])}

    def batches(container):
        make = (lambda x, y: collections.OrderedDict(y=y, token=x)) if "key" in kind else container
        return tf.data.Dataset.from_tensor_slices(make(X, Y)).batch(20)

    def program(train, **name):
        model = line(None, lambda: layers.Dense(3), kind=Own)
        freeze = callbacks.LambdaCallback(lambda epoch, _: setattr(dense, "trainable", epoch < 1))
        dense, other = model.layers[1], collections.namedtuple("Other", "a b")
        given = {"validation_data": batches(other), "shuffle": False}
        train(model, batches(Pair), epochs=3, callbacks=[freeze, Interrupt()], **given, **name)
        return model.get_weights()

    resumed = interrupted(lambda: program(fit, name="cut"), ("batch", 4))
    assert_close(resumed, program(keras.Model.fit))
    assert Run("outputs/cut").summary["exact"]


def test_a_resume_traces_with_what_the_first_epochs_hook_had_set():
    def program(train, **name):
        model = line(None, lambda: layers.Dense(3), lambda: layers.LeakyReLU(0.9))
        anneal = callbacks.LambdaCallback(
            lambda epoch, _: setattr(model.layers[2], "negative_slope", epoch / 10)
        )
        train(model, X, Y, 24, 3, callbacks=[anneal, Interrupt()], shuffle=False, **name)
        return model.get_weights()

    resumed = interrupted(lambda: program(fit, name="cut"), ("epoch", 2))
    assert_close(resumed, program(keras.Model.fit))


@dataclasses.dataclass(frozen=True)
class Snapshot:
    weights: list


class Soup(callbacks.Callback):
    """Ends with the mean of each epoch's weights, which it keeps in whatever `wrap` makes."""

    def __init__(self, wrap, unwrap):
        super().__init__()
        self.wrap, self.unwrap, self.kept = wrap, unwrap, []

    def on_epoch_end(self, epoch, logs=None):
        self.kept.append(self.wrap(self.model))

    def on_train_end(self, logs=None):
        each = zip(*map(self.unwrap, self.kept), strict=True)
        self.model.set_weights([np.mean(weights, 0) for weights in each])


def cloned(model):
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    return clone


KEPT = {
    "clone": (cloned, lambda clone: clone.get_weights()),
    "dataclass": (lambda model: Snapshot(model.get_weights()), lambda one: one.weights),
    "named tuple": (lambda model: Pair(model.get_weights(), 0), lambda one: one.x),
    "function": (lambda model: model.get_weights().copy, lambda one: one()),
}


@pytest.mark.parametrize("kind", KEPT)
def test_what_a_callback_has_collected_is_resumed_or_the_run_is_marked(kind, caplog):
    def program(train, **name):
        model, soup = line(run_eagerly=True), Soup(*KEPT[kind])
        train(model, X, Y, 48, 3, callbacks=[soup, Interrupt()], shuffle=False, **name)
        return [*model.get_weights(), len(soup.kept)]

    resumed = interrupted(lambda: program(fit, name="cut"), ("epoch", 2))
    summary = Run("outputs/cut").summary
    if kind == "function":
        assert (summary["exact"], "Soup.kept" in summary["exact_reason"]) == (False, True)
        assert "Soup.kept" in caplog.text
    else:
        assert summary["exact"]
        assert_close(resumed, whole := program(keras.Model.fit))
        assert_close(program(fit, name="cut"), whole)


def test_a_pydataset_that_two_stages_share_may_change_as_it_is_read():
    class Redrawn(Jitter):
        rows = np.arange(16)

        def on_epoch_end(self):
            self.rows = self.random.choice(48, 16)

        def __getitem__(self, index):
            return X[self.rows], Y[self.rows]

    def program(name):
        record._as_given.clear()  # As in a new process.
        model, data, hooks = line(), Redrawn(), [Interrupt()]
        for rate in (0.05, 0.01):
            model.compile(optimizers.SGD(rate), "mse", run_eagerly=True)
            fit(model, data, epochs=2, callbacks=hooks, name=name)
        return model

    assert same_weights(interrupted(lambda: program("cut"), ("epoch", 3)), program("whole"))
