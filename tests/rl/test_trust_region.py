import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from runner.rl.policies import Categorical, Gaussian
from runner.rl.trust_region import TrustRegion, conjugate_gradient, fisher_times

RNG = np.random.default_rng(0)
STATES = RNG.normal(size=(7, 3)).astype(np.float32)
KERNEL = RNG.normal(size=(3, 2)).astype(np.float32)


def mean_kl(policy):
    old = policy()
    return lambda: tf.reduce_mean(old.kl(policy()))


def softmax_policy():
    """The variable, its KL from where it stands, and E[∇log π ∇log πᵀ] written out."""
    kernel, fisher = tf.Variable(KERNEL), np.zeros((6, 6))
    for state, chances in zip(STATES, special.softmax(STATES @ KERNEL, 1), strict=True):
        for action, chance in enumerate(chances):
            score = np.outer(state, np.eye(2)[action] - chances).ravel()
            fisher += chance * np.outer(score, score) / len(STATES)
    return kernel, mean_kl(lambda: Categorical(tf.nn.log_softmax(STATES @ kernel))), fisher


def products(kl, params, size):
    return np.stack([fisher_times(kl, params, vector) for vector in tf.eye(size)])


def test_fisher_products_of_a_softmax():
    kernel, kl, fisher = softmax_policy()
    np.testing.assert_allclose(products(kl, [kernel], 6), fisher, atol=1e-6)


def test_fisher_products_of_a_gaussian():
    kernel, log_std = tf.Variable(KERNEL), tf.Variable([0.3, -0.5])
    fisher = 2 * np.eye(8)
    fisher[:6, :6] = np.kron(STATES.T @ STATES / len(STATES), np.diag(np.exp(-2 * log_std.numpy())))
    kl = mean_kl(lambda: Gaussian(STATES @ kernel, log_std + tf.zeros((7, 2))))
    np.testing.assert_allclose(products(kl, [kernel, log_std], 8), fisher, atol=1e-5)


def test_a_gaussians_density_and_entropy():
    mean, log_std, actions = np.float32(np.random.default_rng(1).normal(size=(3, 4, 2)))
    ours, theirs = Gaussian(mean, log_std), stats.norm(mean, np.exp(log_std))
    np.testing.assert_allclose(ours.log_prob(actions), theirs.logpdf(actions).sum(1), 1e-5)
    np.testing.assert_allclose(ours.entropy(), theirs.entropy().sum(1), 1e-5)


def test_conjugate_gradient_solves_a_system():
    matrix, b = np.float32(STATES.T @ STATES), np.float32([1, 2, 3])
    x = conjugate_gradient(lambda v: tf.linalg.matvec(matrix, v), tf.constant(b), 10)
    np.testing.assert_allclose(x, np.linalg.solve(matrix, b), 1e-4)


def test_the_step_is_the_natural_gradient_at_the_size_it_reports():
    kernel, kl, fisher = softmax_policy()
    gradient = np.float32([[1, -1], [2, -2], [-5, 5]])
    size = TrustRegion(0.01, 0.1, 10, 10).step(
        [kernel], [gradient], lambda: tf.reduce_sum(kernel * gradient), kl
    )
    natural = np.linalg.solve(fisher + 0.1 * np.eye(6), gradient.ravel())
    assert float(size) == pytest.approx(np.sqrt(2 * 0.01 / (natural @ gradient.ravel())), 1e-4)
    np.testing.assert_allclose((KERNEL - kernel.numpy()).ravel(), size * natural, atol=1e-5)


@pytest.mark.parametrize("gradient", [np.ones((3, 2)), np.zeros((3, 2))], ids=["uphill", "zero"])
def test_a_failed_line_search_restores_the_weights(gradient):
    kernel, kl, _ = softmax_policy()
    size = TrustRegion(0.01, 0.1, 10, 5).step(
        [kernel], [np.float32(gradient)], lambda: -tf.reduce_sum(kernel), kl
    )
    assert size == 0 and kernel.numpy().tobytes() == KERNEL.tobytes()


@pytest.mark.slow
def test_no_step_of_a_run_passes_the_limit(build):
    """So wide a region that the quadratic estimate is often wrong, and with one second try."""
    program = build(
        "trpo", "task.max_kl=0.1", "task.damping=0.01", "task.backtracks=1", "compile=graph"
    )
    network, accepted = program.task.policy.network, []
    for step in range(25):
        inputs, _ = program.collect(step)
        states = inputs[0].observations.numpy()[:-1][inputs[0].valid.numpy() > 0]
        old = special.softmax(np.float64(network(states)), 1)
        rows, _ = program.run(inputs, step, 1)
        kl = stats.entropy(old, special.softmax(np.float64(network(states)), 1), axis=1).mean()
        accepted.append(rows["policy/accepted"][0])
        assert kl == pytest.approx(rows["policy/kl"][0], abs=1e-5)
        assert 0 < kl <= 0.1 if accepted[-1] else kl == 0
    assert 0 < np.mean(accepted) < 1
