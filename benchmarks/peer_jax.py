"""A peer: optax's clip and Adam in a jitted `lax.scan`, an epoch to a call. It records nothing.

python benchmarks/peer_jax.py WORKLOAD DATA.npz
"""

import itertools
import json
import sys
import time

import jax
import numpy as np
import optax
from workloads import WORKLOADS


def forward(params, x):
    for kernel, bias in params[:-1]:
        x = jax.nn.relu(x @ kernel + bias)
    return x @ params[-1][0] + params[-1][1]


def main() -> None:
    workload, data = WORKLOADS[sys.argv[1]], np.load(sys.argv[2])
    x, y = jax.device_put((data["x_train"].reshape(len(data["y_train"]), -1), data["y_train"]))
    steps, key = len(y) // workload.batch_size, jax.random.key(0)
    shapes = itertools.pairwise([x.shape[1], *workload.hidden, 10])
    glorot = jax.nn.initializers.glorot_uniform()
    params = [
        (glorot(jax.random.fold_in(key, i), shape), jax.numpy.zeros(shape[1]))
        for i, shape in enumerate(shapes)
    ]
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-3, eps=1e-7))

    @jax.jit(donate_argnums=0)
    def epoch(state, x, y, key):
        def loss(params, rows):
            logits = forward(params, x[rows])
            return optax.softmax_cross_entropy_with_integer_labels(logits, y[rows]).mean()

        def step(state, rows):
            params, slots = state
            updates, slots = optimizer.update(jax.grad(loss)(params, rows), slots)
            return (optax.apply_updates(params, updates), slots), None

        order = jax.random.permutation(key, len(y))[: steps * workload.batch_size]
        return jax.lax.scan(step, state, order.reshape(steps, -1))[0]

    keys = list(jax.random.split(key, workload.epochs))
    state = jax.block_until_ready(epoch((params, optimizer.init(params)), x, y, keys[0]))
    start = time.perf_counter()
    for key in keys[1:]:
        state = epoch(state, x, y, key)
    jax.block_until_ready(state)
    seconds = (time.perf_counter() - start) / (steps * (workload.epochs - 1))
    chosen = forward(state[0], data["x_val"].reshape(len(data["y_val"]), -1)).argmax(1)
    print(json.dumps({"step": seconds, "accuracy": float((chosen == data["y_val"]).mean())}))


if __name__ == "__main__":
    main()
