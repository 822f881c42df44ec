"""The trainer needs no config."""

import subprocess
import sys

import pytest

PROGRAM = """
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="zeros")])
for steps in (4, 10):  # The second trainer finds the first one's folder, and resumes.
    fresh = keras.models.clone_model(model)
    task = Supervised.from_arrays(fresh, "mse", (x, y), batch_size=len(x))
    updater = Updater("model", task.roles["model"], keras.optimizers.SGD(0.1))
    loop = CompiledLoop(task, {"model": updater})
    trainer = Trainer(loop, steps, [Logging(every=5)], RunFolder("run"))
    started_at = trainer.step
    trainer.fit()
trace = RunFolder("run").trace()
"""
BEFORE = """
import sys
import keras
import numpy as np
from runner.gradients.updater import Updater
from runner.store.run_folder import RunFolder
from runner.tasks.supervised import Supervised
from runner.training.callbacks.logging import Logging
from runner.training.loop import CompiledLoop
from runner.training.trainer import Trainer

x = np.random.default_rng(0).normal(size=(20, 3)).astype("float32")
y = x @ [[1.5], [-2.0], [0.5]] + 3
"""
AFTER = """
model.compile(keras.optimizers.SGD(0.1), "mse")
expected = model.fit(x, y, batch_size=len(x), epochs=10, verbose=0).history["loss"]
np.testing.assert_allclose(trace["train/loss"], expected, rtol=1e-5)
np.testing.assert_allclose(fresh.get_weights()[0], model.get_weights()[0], rtol=1e-5)
assert started_at == 4 and RunFolder("run").summary["status"] == "finished"
assert not {"hydra", "omegaconf", "mlflow", "runner.config"} & sys.modules.keys()
"""


@pytest.mark.slow
def test_a_model_an_optimizer_and_arrays_train_and_resume_as_under_fit_without_hydra():
    command = [sys.executable, "-P", "-c", BEFORE + PROGRAM + AFTER]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-3000:]
