"""The limit: a compiled TensorFlow loop, an epoch to a call, with no guard and no records.

python benchmarks/peer_bare.py WORKLOAD DATA.npz
"""

import json
import os
import sys
import time

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # As the runner does.

import keras
import numpy as np
import tensorflow as tf
from workloads import WORKLOADS


def main() -> None:
    workload, data = WORKLOADS[sys.argv[1]], np.load(sys.argv[2])
    x, y = tf.constant(data["x_train"]), tf.constant(data["y_train"])
    keras.utils.set_random_seed(0)
    model, optimizer = workload.build(x.shape[1:]), keras.optimizers.Adam()
    params, steps = model.trainable_variables, len(y) // workload.batch_size
    optimizer.build(params)

    @tf.function(jit_compile=workload.model not in ("cnn", "resnet"), autograph=False)
    def epoch(x, y, order):
        def step(index):
            rows = order[index]
            with tf.GradientTape() as tape:
                logits = model(tf.gather(x, rows), training=True)
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.gather(y, rows), logits)
                loss = tf.reduce_mean(losses)
            optimizer.apply(tf.clip_by_global_norm(tape.gradient(loss, params), 1.0)[0], params)
            return [index + 1]

        return tf.while_loop(lambda index: index < steps, step, [0], parallel_iterations=1)

    marks = []
    for _ in range(workload.epochs):
        order = np.random.permutation(len(y))[: steps * workload.batch_size].astype(np.int32)
        epoch(x, y, order.reshape(steps, -1))
        marks.append(time.perf_counter())
    seconds = (marks[-1] - marks[0]) / (steps * (workload.epochs - 1))
    accuracy = (model(data["x_val"]).numpy().argmax(1) == data["y_val"]).mean()
    print(json.dumps({"step": seconds, "accuracy": accuracy}))


if __name__ == "__main__":
    main()
