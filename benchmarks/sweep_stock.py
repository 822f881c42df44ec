"""The peer of `sweep.py`: a stock Hydra multirun around `Model.fit`, logging to MLflow."""

import time
from dataclasses import dataclass
from pathlib import Path

import hydra
import keras
import mlflow
import tensorflow as tf
from hydra.core.config_store import ConfigStore
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

STEPS_PER_VALIDATION = 50  # As the runner validates in a run of 1,000 steps.


@dataclass
class Config:
    learning_rate: float = 1e-3
    threshold: float = 1.0
    seed: int = 0
    steps: int = 1000


ConfigStore.instance().store("config", Config)


class Log(keras.callbacks.Callback):
    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        mlflow.log_metrics(logs, step=(epoch + 1) * STEPS_PER_VALIDATION)


@hydra.main(config_name="config", version_base="1.3")
def main(config: Config) -> None:
    keras.utils.clear_session()
    keras.utils.set_random_seed(config.seed)
    x, y = load_digits(return_X_y=True)
    x, x_val, y, y_val = train_test_split(
        (x / 16).astype("float32"), y, test_size=0.2, stratify=y, random_state=0
    )
    batches = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x)).repeat().batch(32)
    layers = [
        keras.layers.Dense(64, "relu"),
        keras.layers.Dense(64, "relu"),
        keras.layers.Dense(10),
    ]
    model = keras.Sequential([keras.Input((64,)), *layers])
    model.compile(
        keras.optimizers.Adam(config.learning_rate, global_clipnorm=config.threshold),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    mlflow.set_tracking_uri(f"sqlite:///{Path('mlflow.db').absolute()}")
    with mlflow.start_run():
        mlflow.log_params({key: getattr(config, key) for key in Config.__annotations__})
        history = model.fit(
            batches.prefetch(tf.data.AUTOTUNE),
            steps_per_epoch=STEPS_PER_VALIDATION,
            epochs=config.steps // STEPS_PER_VALIDATION,
            validation_data=(x_val, y_val),
            validation_batch_size=len(x_val),
            callbacks=[Log()],
            shuffle=False,
            verbose=0,
        )
    print("job", time.time(), max(history.history["val_accuracy"]), flush=True)


if __name__ == "__main__":
    main()
