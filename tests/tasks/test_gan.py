import numpy as np
import pytest
import scipy.linalg

import runner
from bench import assert_all_close
from by_hand import ONE_STEP, TANH, batch, descended, drawn, mlp, weights
from runner.gradients.random import normal, uniform
from runner.nn import frechet
from support import cli, request, write

POINTS = np.random.default_rng(0).normal(size=(16, 2)).astype(np.float32)
SMALL = ["task=gan", *ONE_STEP, *TANH, "task.latent=2", "data.normalize=false"]
LOSSES = {
    "non_saturating": lambda real, fake: (
        np.log1p(np.exp(-real)) + np.log1p(np.exp(fake)),
        np.log1p(np.exp(-fake)),
    ),
    "hinge": lambda real, fake: (np.maximum(0, 1 - real) + np.maximum(0, 1 + fake), -fake),
    "wasserstein": lambda real, fake: (fake - real, -fake),
}


@pytest.fixture(autouse=True)
def points():
    np.savez("step.npz", x_train=POINTS)


def discriminator_loss(d, g, turn, loss, penalty=0):
    real, fake = batch(POINTS, turn), mlp(g, drawn(normal, (8, 2), "noise", turn))
    mix = drawn(uniform, (8,), "mix", turn)[:, None]
    between = mix * real + (1 - mix) * fake
    slopes = (d[2][:, 0] / np.cosh(between @ d[0] + d[1]) ** 2) @ d[0].T
    off = np.mean((np.linalg.norm(slopes, axis=1) - 1) ** 2)
    return LOSSES[loss](mlp(d, real), mlp(d, fake))[0].mean() + penalty * off


def generator_loss(d, g, turn, loss):
    return LOSSES[loss](0, mlp(d, mlp(g, drawn(normal, (8, 2), "noise", turn))))[1].mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "penalty", "turns"), [("non_saturating", 0, 1), ("hinge", 0, 1), ("wasserstein", 2, 2)]
)
def test_the_roles_take_turns_and_each_moves_only_itself(train, loss, penalty, turns):
    settings = f"task.gradient_penalty={penalty}", f"task.discriminator_updates={turns}"
    run = train(*SMALL, f"task.loss={loss}", *settings)
    d, g, losses = weights(run, 0, "discriminator"), weights(run, 0, "generator"), []
    for turn in range(turns):
        losses.append(discriminator_loss(d, g, turn, loss, penalty))
        d = descended(lambda d, turn=turn: discriminator_loss(d, g, turn, loss, penalty), d)
    row = run.trace().iloc[0]
    assert row["train/loss/discriminator"] == pytest.approx(np.mean(losses), abs=1e-5)
    assert row["train/loss/generator"] == pytest.approx(generator_loss(d, g, turns, loss), abs=1e-4)
    assert (row["grad/updates/discriminator"], row["grad/updates/generator"]) == (turns, 1)
    assert_all_close(weights(run, 1, "discriminator"), d, atol=1e-4)
    g = descended(lambda g: generator_loss(d, g, turns, loss), g)
    assert_all_close(weights(run, 1, "generator"), g, atol=1e-4)


def test_simultaneous_updates_start_from_the_same_weights_and_noise(train):
    run, loss = train(*SMALL, "task.simultaneous=true"), "non_saturating"
    d, g = weights(run, 0, "discriminator"), weights(run, 0, "generator")
    expected = descended(lambda d: discriminator_loss(d, g, 0, loss), d)
    expected += descended(lambda g: generator_loss(d, g, 0, loss), g)
    found = weights(run, 1, "discriminator") + weights(run, 1, "generator")
    assert_all_close(found, expected, atol=1e-5)
    scores = run.trace().iloc[0][[f"train/{x}_score/discriminator" for x in ("real", "fake")]]
    fake = mlp(g, drawn(normal, (8, 2), "noise", 0))
    np.testing.assert_allclose(scores, [mlp(d, batch(POINTS)).mean(), mlp(d, fake).mean()], 1e-4)


def test_the_gradient_penalty_is_right_under_loss_scaling(train):
    scaled = "precision=mixed_float16", "precision.loss_scale=256"
    run = train(*SMALL, "task.loss=wasserstein", "task.gradient_penalty=2", *scaled)
    d, g = weights(run, 0, "discriminator"), weights(run, 0, "generator")
    expected = descended(lambda d: discriminator_loss(d, g, 0, "wasserstein", 2), d)
    assert_all_close(weights(run, 1, "discriminator"), expected, atol=0.01)


@pytest.mark.slow
def test_each_role_takes_its_own_settings_from_the_command_line(train):
    run = train(
        *("task=gan", "roles.discriminator.optimizer.learning_rate=4e-4", "clip=global_norm"),
        *("roles.generator.clip.threshold=0.5", "train.steps=300", "compile=graph"),
    )
    trace = run.trace()
    for role, rate, threshold in (("generator", 1e-3, 0.5), ("discriminator", 4e-4, 1)):
        np.testing.assert_allclose(trace[f"lr/{role}"], rate, 1e-6)
        clipped = np.minimum(trace[f"grad/norm/{role}"], threshold)
        np.testing.assert_allclose(trace[f"grad/norm_clipped/{role}"], clipped, 1e-5)
        assert trace[f"grad/clipped/{role}"].any()
    samples = runner.load(run)(np.zeros((3, 16))).numpy()
    assert samples.shape == (3, 8, 8, 1) and samples.min() >= 0 and 1 < samples.max() <= 16


@pytest.mark.slow
def test_weight_clipping_bounds_the_discriminator_alone(train):
    run = train(
        "experiment=wgan", "train.steps=2", "roles.generator.optimizer=sgd", "compile=eager"
    )
    largest = {
        n: max(abs(w).max() for w in weights(run, 2, n)) for n in ("generator", "discriminator")
    }
    assert largest["discriminator"] == pytest.approx(0.05) and largest["generator"] > 0.1


@pytest.mark.slow
def test_a_network_of_ones_own_may_end_in_a_sigmoid(train):
    write(
        "net.py",
        "import keras\n"
        "def build(input_shape, outputs):\n"
        "    layers = [keras.layers.Dense(3, 'tanh'), keras.layers.Dense(outputs, 'sigmoid')]\n"
        "    return keras.Sequential([keras.Input(input_shape), *layers])\n",
    )
    run = train(*SMALL, "networks.discriminator=file", "networks.discriminator.path=net.py")
    d, g = weights(run, 0, "discriminator"), weights(run, 0, "generator")
    loss = discriminator_loss(d, g, 0, "non_saturating")
    assert run.trace()["train/loss/discriminator"][0] == pytest.approx(loss, abs=1e-5)


def test_a_network_starts_from_the_model_as_typed():
    config = request("task=gan", "networks.generator.dropout=0.5", "model.hidden=[7]").config
    assert (config["networks"]["generator"]["hidden"], config["model"]["dropout"]) == ([7], 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("loss=mse", "task=gan has no use for loss"),
        ("data=none", "task=gan needs data"),
        ("task.loss=wasserstein", "Set task.gradient_penalty=10"),
        ("task.simultaneous=true task.discriminator_updates=2", "updates each role once"),
        ("networks.generater.hidden=[3]", "no network generater. Did you mean generator"),
        ("model=resnet", ". To change only the generator, set networks.generator"),
    ],
)
def test_refusals(overrides, message):
    result = cli("train", "task=gan", "tracking=none", *overrides.split())
    assert result.code == 2 and message in result.err, result.err


def test_a_sweep_drops_the_loss_for_a_task_that_has_its_own():
    listing = cli("train", "-m", "task=supervised,gan", "loss=mse,cross_entropy", "--dry-run")
    assert listing.code == 0 and "3 jobs" in listing.out + listing.err, listing


@pytest.mark.parametrize("rows", [200, 3])
def test_the_frechet_distance_is_the_closed_form(rows):
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(n, 5)) @ random.normal(size=(5, 5)) + 1 for n in (300, rows))
    covariances = np.cov(a.T), np.cov(b.T)
    root = np.sqrt(scipy.linalg.eigvals(covariances[0] @ covariances[1]).real.clip(0)).sum()
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(sum(covariances)) - 2 * root
    assert frechet.distance(a, b) == pytest.approx(expected, 1e-6)
