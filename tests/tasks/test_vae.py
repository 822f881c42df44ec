import numpy as np
import pytest
from PIL import Image
from scipy.special import expit

import runner
from bench import assert_all_close
from by_hand import ONE_STEP, TANH, batch, descended, drawn, mlp, weights
from runner.gradients.random import normal
from support import cli, store

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 2, 2, 1), np.uint8)


@pytest.mark.parametrize("reconstruction", ["bernoulli", "squared_error"])
def test_one_step_is_the_gradient_of_the_negative_elbo(train, reconstruction):
    np.savez("step.npz", x_train=PIXELS)
    settings = "task.latent=2", "task.beta=2", "task.warmup=4"
    run = train("task=vae", *ONE_STEP, *TANH, *settings, f"task.reconstruction={reconstruction}")
    x, noise = batch(PIXELS).reshape(8, 4) / 255, drawn(normal, (8, 2), "noise")

    def terms(params):
        mean, log_variance = np.split(mlp(params[:4], x), 2, axis=1)
        p = expit(mlp(params[4:], mean + np.exp(log_variance / 2) * noise))
        bernoulli = -x * np.log(p) - (1 - x) * np.log(1 - p)
        error = bernoulli if reconstruction == "bernoulli" else (p - x) ** 2
        kl = -0.5 * (1 + log_variance - mean**2 - np.exp(log_variance))
        return error.sum(1).mean(), 2 / 4 * kl.sum(1).mean()

    before, after = (weights(run, n, "encoder") + weights(run, n, "decoder") for n in (0, 1))
    row = run.trace().iloc[0]
    np.testing.assert_allclose(row[["train/reconstruction", "train/kl"]], terms(before), 1e-5)
    assert_all_close(after, descended(lambda p: sum(terms(p)), before), atol=1e-5)


@pytest.mark.exhaustive
def test_it_learns_and_sends_images_to_mlflow():
    assert cli("train", "task=vae", "train.steps=1500", "task.warmup=1000").code == 0
    client, (tracked,) = store()
    sent = client.list_artifacts(tracked.info.run_id, "reconstructions")
    assert len(sent) > 10
    image = np.asarray(Image.open(client.download_artifacts(tracked.info.run_id, sent[-1].path)))
    assert image.std() > 30

    from sklearn.datasets import load_digits

    digits = load_digits().images[..., None]
    answer = runner.load("last")(digits)
    assert answer["latent"].shape == (len(digits), 8)
    assert np.mean((answer["reconstruction"] - digits) ** 2) < 0.7 * digits.var(0).mean()
    betas = [point.value for point in client.get_metric_history(tracked.info.run_id, "beta")]
    assert betas[0] < 0.1 and betas == sorted(betas) and betas[-1] == 1


@pytest.mark.parametrize("shape", [(7, 10, 3), (5, 5)])
@pytest.mark.slow
def test_a_convolutional_decoder_makes_images_of_any_size(train, shape):
    np.savez("a.npz", x_train=np.random.default_rng(0).integers(0, 256, (10, *shape), np.uint8))
    run = train(
        "task=vae", "model=cnn", "data=npz", "data.path=a.npz", "train.steps=1", "compile=eager"
    )
    assert runner.load(run)(np.zeros((1, *shape)))["reconstruction"].shape == (1, *shape)


def test_bernoulli_needs_images(train):
    with pytest.raises(runner.ConfigError, match=r"Use task\.reconstruction=squared_error"):
        train("task=vae", "data=ring", "task.reconstruction=bernoulli")
