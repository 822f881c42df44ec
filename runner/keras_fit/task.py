"""A task whose step is a compiled model's own `train_step`, on the batches of a `DataTask`."""

from collections.abc import Callable, Container, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.utils.python_utils import pythonify_logs

from runner.data.dataset import Spec, Split, each
from runner.errors import ConfigError
from runner.gradients.random import Key
from runner.gradients.role import Role
from runner.gradients.updater import Updater
from runner.keras_fit.optimizers import held_optimizers
from runner.keras_fit.step import Step, TrainStep, spec_of
from runner.keras_fit.updater import KerasUpdater
from runner.nn.activations import has_graph, plain
from runner.nn.keras_metrics import direction
from runner.nn.network import lone, named_heads, named_inputs, overridden, own_labels
from runner.tasks.supervised import Supervised
from runner.tasks.task import Context, DataTask
from runner.training.loop import CompiledLoop, Mode


class OwnStep(DataTask):
    """Gives `network` batches as `Model.fit` would, and scores it by its `test_step`.

    This is for a model whose output is no prediction of the targets, so nothing is scaled.
    """

    must_use_loss = False  # Whether the step is refused if it never calls the compiled loss.
    numbered: Container[str] = ()  # The outputs whose loss takes class numbers, and not labels.

    def __init__(self, context: Context, network: keras.Model) -> None:
        self.model, self.metrics = plain(network), {"loss": "min"}
        self.notes = {"inputs": "as they are, since the model's output doesn't match the targets"}
        super().__init__(context)
        self.network, self.exports = network, has_graph(self.model)
        self._test = Step(network, tf.Variable(0, dtype=tf.int64))
        # Whether a batch may be short. Its size is then left open, as in Keras.
        train = context.splits.get("train")
        self.varies = bool(train and (train.stream or len(train) % context.batch_size))

    def start(self) -> None:
        """Name the roles and the metrics, once the network is compiled."""
        network, held_out = self.network, self.context.splits.get("val")
        if not network.built and overridden(network, ["call"]):
            network(self._inputs(_example(self.context.spec)))
        # Which variables each of several optimizers trains shows only in a step.
        self.roles = {"model": Role(network)} if len(held_optimizers(network)) == 1 else {}
        self.untrained = [network]

        tested = self._tested(self._first_batch(held_out)) if held_out else {"loss": 0}
        self.metrics = self._beside(self.metrics, tested, held_out)
        parts = (one for m in network.metrics for one in getattr(m, "metrics", None) or [m])
        known = {**self.metrics, **{one.name: way for one in parts if (way := direction(one))}}
        names = [*(name for name in self.metrics if name in tested or not _is_loss(name)), *tested]
        ways: dict[str, Any] = {
            name: known.get(name) or ("min" if "loss" in name else None) for name in names
        }
        self.metrics = dict(sorted(ways.items(), key=lambda way: not way[1])) or {"loss": "min"}

    def step(self, inputs: Any, step: tf.Tensor, key: Key, updaters: Mapping[str, Updater]) -> None:
        raise NotImplementedError("`OwnStepLoop` takes the steps.")

    def batch(self, inputs: Any, step: tf.Tensor) -> tuple[Any, tf.Tensor]:
        """Compiled: return the argument of `train_step`, without padding, and its size."""
        batch = self.batches.at(inputs, step)
        is_weighted = tf.is_tensor(batch.divisor)
        count = tf.math.count_nonzero(
            batch.divisor if is_weighted else batch.weight, dtype=tf.int32
        )
        parts = (*batch.data, batch.weight)
        x, y, weight = tf.nest.map_structure(lambda t: t[:count], parts) if self.varies else parts
        return self._data(x, y, self._training_weight(y, weight, is_weighted)), count

    def score(self, data: Split) -> dict[str, float]:
        return self._tested(data)

    def _inputs(self, x: Any) -> Any:
        return each(
            lambda array: tf.cast(array, tf.float32) if array.dtype == "uint8" else array, x
        )

    def _beside(
        self, ours: Mapping[str, Any], tested: Container[str], data: Split | None
    ) -> dict[str, Any]:
        """Keras's `metrics` ignore weights and count labels from 0, so ours may be renamed."""
        heads = named_heads(self.context.spec)
        has_labels = any(own_labels(heads[name]) for name in heads if name not in self.numbered)
        taken = tested if has_labels or (data and np.ptp(data.weight)) else ()
        return {f"runner_{k}" if k in taken and not _is_loss(k) else k: v for k, v in ours.items()}

    def _first_batch(self, data: Split) -> Split:
        return data.take(np.arange(min(len(data), self.context.batch_size)))

    def _targets(self, y: Any, name: str, head: Spec) -> tf.Tensor:
        """Encoded targets with the labels, shape and type that the source gave them."""
        if name not in self.numbered and (labels := own_labels(head)):
            y = tf.gather(labels, tf.cast(y, tf.int64))
        elif head.one_hot and not y.dtype.is_floating:
            y = tf.one_hot(y, head.target_shape[-1])
        elif isinstance(head.ignore_class, int):
            y = tf.where(y < 0, tf.cast(head.ignore_class, y.dtype), y)
        return tf.cast(tf.reshape(y, (-1, *head.target_shape)), head.target_dtype)

    def _training_weight(self, y: Any, weight: tf.Tensor, is_weighted: bool) -> Any:
        return weight if is_weighted else None

    def _data(self, x: Any, y: Any, weight: Any) -> Any:
        x, spec = self._inputs(x), self.context.spec
        if spec.predicts == "nothing":
            return x if weight is None else (x, None, weight)
        heads = named_heads(spec)
        y = lone({k: self._targets(y[k] if k else y, k, head) for k, head in heads.items()})
        return (x, y) if weight is None else (x, y, weight)

    def _tested(self, data: Split) -> dict[str, float]:
        """The numbers that `test_step` returns. As in `Model.fit`, its metrics sum over batches."""
        network, size, logs = self.network, self.context.batch_size, {}
        has_loss = getattr(network, "loss", None) or overridden(network, ["compute_loss"])
        if not (overridden(network, ["test_step"]) or (has_loss and overridden(network, ["call"]))):
            return {}
        seeds = [(seed, seed.numpy()) for seed in self._test.seeds()]
        network.reset_metrics()
        is_weighted = data.weight.min() < data.weight.max()
        for rows in data.by_shape():
            for start in range(0, len(rows), size):
                part = data.take(rows[start : start + size])
                x, y = (each(lambda array: tf.constant(array[:]), a) for a in (part.x, part.y))
                batch = self._data(x, y, tf.constant(part.weight) if is_weighted else None)
                logs = self._test(
                    batch, tf.constant(start, tf.int64), eager=self.context.eager
                ).logs
        for seed, state in seeds:  # Or training would depend on when it is scored.
            seed.assign(state)
        logs = pythonify_logs(network._get_metrics_result_or_logs(logs))
        network.reset_metrics()  # Or the next step's would include these examples.
        return {name: value for name, value in logs.items() if isinstance(value, float)}


class ScoredOwnStep(OwnStep, Supervised):
    """The same for a model that predicts the targets: it gets `Supervised`'s scaling and scores."""

    def __init__(self, context: Context, network: keras.Model) -> None:
        super().__init__(context, network)
        self.notes = self.notes if self._network.why_raw else {}
        self._scaled = self._network.scaler()
        self.outputs = self._network.outputs

    def score(self, data: Split) -> dict[str, float]:
        scores = {k: v for k, v in Supervised.score(self, data).items() if not _is_loss(k)}
        return self._beside(scores, tested := self._tested(data), data) | tested

    def baseline_scores(self, split: str) -> dict[str, float]:
        if not (data := self.context.splits.get(split)):
            return {}
        scores = {k: v for k, v in super().baseline_scores(split).items() if not _is_loss(k)}
        return self._beside(scores, self._tested(self._first_batch(data)), data)

    def _inputs(self, x: Any) -> Any:
        return self._scaled(x)

    def _training_weight(self, y: Any, weight: tf.Tensor, is_weighted: bool) -> Any:
        def of_head(name: str, head: Spec) -> tf.Tensor:
            if name not in self._class_weights:
                return weight
            labels = y[name] if name else y
            labels = tf.argmax(labels, -1) if labels.dtype.is_floating else tf.maximum(labels, 0)
            own = tf.reshape(weight, [-1, *[1] * len(head.positions)])
            return own * tf.gather(self._class_weights[name], labels)

        if not self._class_weights:
            return weight if is_weighted else None
        return lone({name: of_head(name, head) for name, head in named_heads(self.spec).items()})


class OwnStepLoop(CompiledLoop):
    """The loop of an `OwnStep`. `make_updater` takes a role's name, its variables and optimizer."""

    def __init__(
        self,
        task: OwnStep,
        make_updater: Callable[[str, Role | None, keras.Optimizer], KerasUpdater],
        seed: int,
        mode: Mode,
    ) -> None:
        self._task, variable = task, tf.Variable(seed, dtype=tf.int64, trainable=False)
        own = TrainStep(task.network, variable, lambda name, it: make_updater(name, None, it))
        self._train = own
        if role := task.roles.get("model"):
            (optimizer,) = held_optimizers(task.network).values()
            if not optimizer.built:
                optimizer.build(list(role.trainable.values()))
            own.updaters["model"] = make_updater("model", role, optimizer)
        if mode != "eager" or not role:  # Its roles and variables are made as it is traced.
            arguments = task.collect(0, seed)[0], tf.zeros((), tf.int64)
            batch = tf.function(task.batch, autograph=False).get_concrete_function(*arguments)
            own.traced(spec_of(batch.structured_outputs[0]))
        super().__init__(task, own.updaters, seed, mode)
        self.seed, self.state.settings = variable, {"seed": variable}

    def retrace(self) -> None:
        self._train.traces.clear()
        super().retrace()

    def step(self, inputs: Any, step: tf.Tensor, updaters: Mapping[str, Updater]) -> dict[str, Any]:
        """The model's metrics start anew at each step, so the trace has that step's own."""
        batch, count = self._task.batch(inputs, step)
        logs, row, _ = self._train(batch, step, eager=self.mode == "eager")
        self._task.network.reset_metrics()
        if self._task.must_use_loss and not self._task.network._compile_loss.built:
            raise ConfigError("The model computes its loss itself, so remove the key loss.")
        columns = dict(zip(self._train.columns[1:], tf.unstack(row)[1:], strict=True))
        sizes = {name: count for name in columns if name.startswith("train/weight")}
        numbers = {k: v for k, v in (logs or {}).items() if tf.is_tensor(v) and not v.shape.rank}
        return {f"train/{name}": value for name, value in numbers.items()} | columns | sizes


def _example(spec: Spec) -> Any:
    return lone(
        {k: tf.zeros([1, *(n or 1 for n in v.shape)]) for k, v in named_inputs(spec).items()}
    )


def _is_loss(name: str) -> bool:
    return name.rpartition("/")[2] == "loss"
