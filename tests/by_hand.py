"""One step of a task, worked out in NumPy: float64 losses, and gradients by finite differences."""

import numpy as np

from runner.data.order import Order
from runner.gradients.random import fold, key_for

# One plain step, so that a weight moves by its gradient, on data that is used as it is.
ONE_STEP = [
    *("data=npz", "data.path=step.npz", "data.val_fraction=0", "train.batch_size=8"),
    *("optimizer=sgd", "optimizer.learning_rate=1", "schedule=constant", "train.steps=1"),
    "compile=eager",
]
TANH = ["model.hidden=[3]", "model.activation=tanh"]


def batch(x, nth=0):
    return x[Order(len(x), 8).batches(0, nth, 1)[0][0]]


def drawn(draw, shape, *labels):
    """What the first step of seed 0 draws under these labels."""
    return draw(fold(key_for(0, 0), *labels), shape).numpy().astype(np.float64)


def weights(run, step, network):
    """Kernel, bias, kernel, bias, or whatever else has `network` in its path."""
    state = run.checkpoints.read(step).state
    return [v.astype(np.float64) for k, v in state.items() if f"/weights/{network}" in k]


def mlp(params, x):
    kernel, bias, head, head_bias = params
    return np.tanh(x.reshape(len(x), -1) @ kernel + bias) @ head + head_bias


def descended(loss, params):
    """The params less the gradient of `loss(params)`."""
    moved = []
    for index, param in enumerate(params):
        slope = np.zeros_like(param)
        for place in np.ndindex(param.shape):
            nudge = np.zeros_like(param)
            nudge[place] = 1e-6
            up, down = ([*params[:index], param + n, *params[index + 1 :]] for n in (nudge, -nudge))
            slope[place] = (loss(up) - loss(down)) / 2e-6
        moved.append(param - slope)
    return moved
