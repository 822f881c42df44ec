"""Promises that every component keeps. Components are found in conf/, so none can be missed."""

import functools

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from bench import assert_all_close, small_data
from support import choices, interrupted_at, request, tiered

BASE = (
    "optimizer=sgd optimizer.learning_rate=0.1 model.hidden=[5] train.batch_size=8 "
    "train.steps=12 eval.every=4"
)
# What a component needs in order to act within such a short run.
WAKE = {
    "clip=value": "clip.threshold=0.1",
    "clip=average_norm": "clip.threshold=0.01",
    "clip=zscore": "clip.threshold=0.1 train.steps=32",
    "clip=norm": "clip.threshold=0.3",
    "clip=global_norm": "clip.threshold=0.3",
    "transforms=[multiply]": "transforms.multiply.factor=0.5",
    "transforms=[skip_above]": "transforms.skip_above.threshold=0.8",
    "transforms=[zero_above]": "transforms.zero_above.threshold=0.8",
    "constraints=[max_norm]": "constraints.max_norm.max=0.5",
    "constraints=[value_range]": "constraints.value_range.max=0.1",
    "schedule=plateau": "schedule.patience=1 schedule.min_delta=0.5",
    "schedule=constant": "schedule.warmup=20",
}
NEUTRAL = ["clip=none", "optimizer=sgd"]
COMPONENTS = [
    *(f"{group}={kind}" for group in ("clip", "optimizer", "schedule") for kind in choices(group)),
    *(
        f"{group}=[{kind}]"
        for group in ("transforms", "penalties", "constraints")
        for kind in choices(group)
    ),
    "average.decay=0.9",
]
QUICK = ["clip=percentile", "optimizer=adam", "schedule=plateau"]
# Each costs a compilation, so CI runs a few of each group, and any new one. These are the rest.
OPTIMIZERS = [
    "adadelta",
    "adafactor",
    "adagrad",
    "adamax",
    "adamw",
    "amsgrad",
    "ftrl",
    "lamb",
    "lion",
    "momentum",
    "muon",
    "nadam",
    "optimistic_adam",
    "rmsprop",
    "sgd",
]
SCHEDULES = [
    "constant",
    "cosine",
    "cosine_restarts",
    "exponential",
    "inverse_time",
    "linear_cosine",
    "piecewise",
    "polynomial",
]
OTHERS = {
    "transforms": ["multiply", "zero_above"],
    "penalties": ["gradient_norm", "l1"],
    "constraints": ["non_negative", "unit_norm", "value_range"],
}
ALIKE = [
    *(
        f"clip={kind}"
        for kind in ("none", "value", "norm", "average_norm", "adaptive", "per_example")
    ),
    *(f"optimizer={kind}" for kind in OPTIMIZERS),
    *(f"schedule={kind}" for kind in SCHEDULES),
    *(f"{group}=[{kind}]" for group, kinds in OTHERS.items() for kind in kinds),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("data")
        patch.chdir(folder)
        small_data()
    return ["data=npz", f"data.path={folder / 'small.npz'}"]


def recipe(data, component):
    base = [
        word
        for word in BASE.split()
        if not (word.startswith("optimizer") and component.startswith("optimizer="))
    ]
    return [*data, *base, component, *WAKE.get(component, "").split(), "tracking=none"]


def late_step(component):
    """A step by which the component has state to lose."""
    return 27 if "train.steps" in WAKE.get(component, "") else 10


def last_state(run):
    return run.checkpoints.select("last").state


@pytest.fixture(scope="module")
def neutral(data, launcher, tmp_path_factory):
    """The state after some steps without any component."""
    folder = tmp_path_factory.mktemp("neutral")
    words = *recipe(data, "clip=none"), "compile=xla", f"output_dir={folder}"
    return functools.cache(
        lambda steps: last_state(launcher.train(request(*words, f"train.steps={steps}")))
    )


# A class, so that a component's program stays cached.
@pytest.mark.parametrize("component", tiered(COMPONENTS, QUICK, ALIKE), scope="class")
@pytest.mark.as_shipped
class TestEveryComponent:
    def test_compiled_equals_eager(self, train, data, neutral, component):
        compiled, eager = (
            train(*recipe(data, component), f"compile={mode}") for mode in ("xla", "eager")
        )
        state = last_state(compiled)
        for name, value in last_state(eager).items():
            # A slot may be in other units than the weights: Ftrl's are theirs over the rate.
            unit = max(1, np.abs(value).max()) if "/optimizer/" in name else 1
            np.testing.assert_allclose(state[name], value, 1e-5, 1e-5 * unit, err_msg=name)
        np.testing.assert_allclose(compiled.trace(), eager.trace(), rtol=1e-5, atol=1e-5)
        weights = "model/weights/dense/kernel"
        acted = not np.array_equal(
            state.get(weights.replace("weights", "average"), state[weights]),
            neutral(compiled.config["train"]["steps"])[weights],
        )
        assert acted or component in NEUTRAL, (
            "it did nothing, so nothing was tested: add it to WAKE"
        )

    def test_resume_is_exact(self, train, launcher, data, component):
        overrides = [*recipe(data, component), "compile=xla"]
        cut = interrupted_at(launcher, late_step(component), *overrides)
        whole = train(*overrides)  # This also overwrites any state that a checkpoint would miss.
        launcher.resume(cut)
        assert_all_close(last_state(cut).values(), last_state(whole).values(), rtol=0, atol=0)
        pd.testing.assert_frame_equal(cut.trace(), whole.trace(), check_exact=True)

    def test_a_skipped_step_leaves_all_state_as_it_was(self, launcher, data, component):
        loop = launcher.cache.prepare(request(*recipe(data, component), "compile=xla").config).loop
        inputs, _ = loop.collect(0)
        loop.run(inputs, 0, late_step(component))
        before = loop.state.snapshot()
        spoil = lambda t: t * np.nan if t.dtype.is_floating and t.shape.rank == 2 else t  # noqa: E731
        rows, _ = loop.run(tf.nest.map_structure(spoil, inputs), late_step(component), 1)
        assert rows["grad/skipped"] == 1
        moved = [
            name
            for name, value in loop.state.snapshot().items()
            if not np.array_equal(value, before[name])
        ]
        assert moved == ["model/bad_updates"]


@pytest.mark.parametrize("optimizer", choices("optimizer"))
@pytest.mark.exhaustive
def test_every_optimizer_lowers_the_loss_with_its_defaults(train, optimizer):
    loss = train(
        f"optimizer={optimizer}", "train.steps=600", "compile=graph", "log.layers=false"
    ).trace()["train/loss"]
    assert loss[-45:].mean() < 0.7 * loss[:5].mean()


@pytest.mark.exhaustive
@pytest.mark.parametrize("precision", choices("precision"))
@pytest.mark.parametrize("mode", ["xla", "graph", "eager"])
def test_every_optimizer_runs_in_every_mode_and_precision(train, data, mode, precision):
    """Each gets a layer of one network, so that one compilation covers them all."""
    optimizers = choices("optimizer")
    layers = ["dense", *(f"dense_{index}" for index in range(1, len(optimizers)))]
    groups = [
        f"groups.{kind}.{setting}"
        for kind, layer in zip(optimizers, layers, strict=True)
        for setting in (f"match={layer}/kernel", f"optimizer={kind}")
    ]
    frozen = ["groups.biases.match=bias", "groups.biases.frozen=true"]
    network = [f"model.hidden={[4] * len(layers)}", "model.activation=tanh"]
    run = train(
        *data,
        *network,
        *groups,
        *frozen,
        f"compile={mode}",
        f"precision={precision}",
        "train.steps=6",
    )
    assert (run.summary["status"], run.summary["compile"]) == ("finished", mode)
    first, last = run.checkpoints.read(0).state, last_state(run)
    for layer in layers:
        name = f"model/weights/{layer}/kernel"
        assert not np.array_equal(first[name], last[name]), layer
