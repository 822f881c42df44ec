"""Builds one role's updater from its view of the config."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from runner.config import Config, is_unused, options
from runner.errors import ConfigError, listed
from runner.experiment import components
from runner.gradients.average import Average
from runner.gradients.chain import Chain, MaskedTransform
from runner.gradients.differentiate import Differentiator, ExampleClip, Penalty
from runner.gradients.guard import LossScale, NonFiniteGuard
from runner.gradients.optimizers import Constraint, CustomUpdate, Group, OptimizerGroups, Params
from runner.gradients.replicas import Replicas
from runner.gradients.role import Role, select
from runner.gradients.schedule import Schedule
from runner.gradients.updater import Updater
from runner.keras_fit.updater import KerasUpdater

_SELECTION = ("match", "exclude", "exempt_last_layer")
_ONLY_RESCALE = ("global_norm", "percentile", "zscore")
# Options of a Keras optimizer that would do the work of another part of the update.
_BYPASSES = (
    *("clipnorm", "clipvalue", "global_clipnorm", "use_ema", "gradient_accumulation_steps"),
    *("loss_scale_factor", "initial_scale"),
)


class UpdaterBuilder:
    """Builds an `Updater`. `settings` collects the numbers held in variables, by role and key."""

    def __init__(self, name: str, role: Role, config: Config) -> None:
        self._name, self._role, self._config = name, role, config
        self._keras_semantics = config["train"]["keras_semantics"]
        self.settings: dict[str, tf.Variable] = {}

    def build(self, seeds: Sequence[keras.Variable], replicas: Replicas) -> Updater:
        """The role's updater. `seeds` are the states of all the task's seed generators."""
        config, clip = self._config, self._config["clip"]
        if not self._role.trainable:
            raise ConfigError(f"The role {self._name} has no variable to train.")
        groups = self._freeze_groups()
        for layer in self._role.layers:
            if replicas.count > 1 and isinstance(layer, keras.layers.BatchNormalization):
                layer.synchronized = True

        transforms = self.transforms()
        example_clip = None
        if clip.get("_per_example_"):
            threshold = self.settings[f"{self._name}/clip.threshold"]
            example_clip = ExampleClip(threshold, transforms.pop("clip").paths)
        scale = LossScale(**scaling) if (scaling := options(config["precision"])) else None
        differentiate = Differentiator(
            self._role,
            seeds,
            config["train"]["accumulate"],
            replicas,
            scale,
            {name: self._penalty(node, name) for name, node in config["penalties"].items()},
            example_clip=example_clip,
            batch_weighting=config["train"]["weighting"] == "batch",
            keras_semantics=self._keras_semantics,
        )

        decay = config["average"]["decay"]
        average = Average(self._role.trainable, decay) if decay else None
        optimizers: OptimizerGroups
        if is_unused(config, f"roles.{self._name}.optimizer"):
            self._check_custom_update(groups)
            optimizers, schedule = CustomUpdate(average), Schedule()
        else:
            schedule, optimizers = self.schedule(), self._optimizers(groups, average)
        return Updater(
            self._name,
            self._role,
            optimizers,
            differentiate=differentiate,
            chain=Chain(transforms),
            guard=NonFiniteGuard(**config["nonfinite"], scale=scale),
            schedule=schedule,
            keep_gradients=config["log"]["histograms"],
        )

    def around(self, optimizer: keras.Optimizer) -> KerasUpdater:
        """The role's updater for an optimizer that a model's own step applies."""
        config = self._config
        is_constant = config["schedule"]["kind"] == "constant" and not config["schedule"]["warmup"]
        return KerasUpdater(
            self._name,
            self._role,
            optimizer,
            chain=Chain(self.transforms()),
            guard=NonFiniteGuard(**config["nonfinite"]),
            schedule=None if is_constant else self.schedule(),
            lazy=config["optimizer"].get("lazy", False),
            keep_gradients=config["log"]["histograms"],
        )

    def transforms(self) -> dict[str, MaskedTransform]:
        """The role's transforms by name, and last its clip."""
        transforms = {
            f"transforms/{name}": self._transform(node, f"transforms.{name}", node.get("_clip_"))
            for name, node in self._config["transforms"].items()
        }
        if (clip := self._config["clip"]).get("_target_"):
            transforms["clip"] = self._transform(clip, "clip", is_clip=True)
        return transforms

    def schedule(self) -> Schedule:
        """The role's schedule."""
        node = self._config["schedule"]
        return Schedule(
            components.callable_of(node, "schedule", without=("warmup",)), node["warmup"]
        )

    def _freeze_groups(self) -> dict[str, Params]:
        """Freeze the parameter groups that ask for it, and return the variables of the others."""
        nodes = self._config["groups"]
        groups = {name: self._select(node, f"groups.{name}") for name, node in nodes.items()}
        for path in self._role.trainable:
            if len(owners := [name for name, params in groups.items() if path in params]) > 1:
                raise ConfigError(
                    f"The groups {listed(owners)} both claim {path}. "
                    "Narrow a match, or add an exclude."
                )
        self._role.freeze_for_run(
            path for name in nodes if nodes[name]["frozen"] for path in groups.pop(name)
        )
        if not self._role.trainable:
            raise ConfigError(f"The role {self._name} has no variable left to train. Freeze fewer.")
        return groups

    def _optimizers(self, named: dict[str, Params], average: Average | None) -> OptimizerGroups:
        config, groups = self._config, {}
        default = self._optimizer(config["optimizer"])
        rate = self._rate(default, config["optimizer"], "optimizer")
        claimed = {path for params in named.values() for path in params}
        if rest := {path: p for path, p in self._role.trainable.items() if path not in claimed}:
            groups["default"] = Group(default, rest, rate, lazy=config["optimizer"]["lazy"])
        for name, params in named.items():
            where, node = f"groups.{name}", config["groups"][name]
            own = node["optimizer"]
            optimizer = self._optimizer(own or config["optimizer"])
            own_rate = self._rate(optimizer, own, f"{where}.optimizer") if own else rate
            lazy = (own or config["optimizer"])["lazy"]
            groups[where] = Group(optimizer, params, own_rate, node["lr_multiplier"], lazy)
        constraints = [
            Constraint(
                components.callable_of(node, f"constraints.{name}", without=_SELECTION),
                self._select(node, f"constraints.{name}"),
            )
            for name, node in config["constraints"].items()
        ]
        return OptimizerGroups(rate, groups, constraints, average)

    def _optimizer(self, node: Config) -> keras.Optimizer:
        optimizer = components.call(node, "optimizer", without=("lazy",))
        weights = self._role.weights
        if not hasattr(optimizer, "_learning_rate") or hasattr(optimizer, "optimizers"):
            raise ConfigError(
                f"optimizer={node['kind']} gives a {type(optimizer).__name__}. It must be one "
                "Keras optimizer; for several, set groups.NAME.optimizer."
            )
        for option in (option for option in _BYPASSES if getattr(optimizer, option, None)):
            raise ConfigError(
                f"optimizer={node['kind']} sets Keras's {option}, which would bypass the gradient "
                "chain. Use clip, average.decay, precision or train.accumulate."
            )
        if pattern := self._config["no_decay"]:
            exempt = [weights[path] for path in select(weights, pattern, None, "no_decay")]
            if self._keras_semantics:  # The call below replaces the optimizer's own exclusions.
                exempt += filter(optimizer._is_excluded_from_weight_decay, weights.values())
            optimizer.exclude_from_weight_decay(exempt)
        for pattern in node.get("exclude_layers") or []:
            select(weights, pattern, None, "optimizer.exclude_layers")
        return optimizer

    def _rate(self, optimizer: keras.Optimizer, node: Config, where: str) -> tf.Variable:
        """The learning rate, which a user's function may have chosen otherwise than its key."""
        rate, configured = float(optimizer.learning_rate), node.get("learning_rate")
        is_number = isinstance(configured, int | float)
        if is_number and (rate == np.float32(configured) or not self._keras_semantics):
            return self._setting(f"{where}.learning_rate", configured)
        return tf.Variable(rate, trainable=False)

    def _check_custom_update(self, groups: dict[str, Params]) -> None:
        """Refuse what would have no effect on a role without an optimizer."""
        config, name = self._config, self._name
        own = config["roles"].get(name, {})
        why = f"task={config['task']['kind']} works out the size of its {name}'s step itself"
        for key in own.keys() & {"optimizer", "schedule", "no_decay"}:
            raise ConfigError(f"{why}. Remove roles.{name}.{key}.")
        clip = own.get("clip", {})
        if clip.get("kind") in _ONLY_RESCALE and not (clip["match"] or clip["exclude"]):
            raise ConfigError(
                f"{why}, so clip={clip['kind']}, which only rescales, would do nothing. "
                f"Remove roles.{name}.clip."
            )
        for key, given in {"constraints": config["constraints"], "groups": groups}.items():
            if given:
                raise ConfigError(
                    f"{why}, and {key} would change that. Give them to another role alone, as "
                    f"with roles.critic.{key}."
                )

    def _transform(self, node: Config, where: str, is_clip: bool | None) -> MaskedTransform:
        exempt = self._role.last_layer() if node.get("exempt_last_layer") else set()
        if not (paths := [path for path in self._select(node, where) if path not in exempt]):
            raise ConfigError(
                f"{node['kind']} exempts the last layer, which leaves nothing to clip. "
                f"Add {where}.exempt_last_layer=false."
            )
        held = {k: self._setting(f"{where}.{k}", node[k]) for k in node.keys() & {"threshold"}}
        transform = components.callable_of(node, where, without=_SELECTION, **held)
        return MaskedTransform(transform, paths, bool(is_clip))

    def _penalty(self, node: Config, name: str) -> Penalty:
        where = f"penalties.{name}"
        function = components.callable_of(node, where, without=(*_SELECTION, "weight"))
        paths = list(self._select(node, where))
        return Penalty(function, node.get("weight", 1.0), paths, bool(node.get("_on_gradients_")))

    def _select(self, node: Config, where: str) -> Params:
        """The trainable variables that the node's patterns match, of which there must be one."""
        trainable = self._role.trainable
        paths = select(self._role.weights, node["match"], node["exclude"], where)
        if params := {path: trainable[path] for path in paths if path in trainable}:
            return params
        raise ConfigError(f"{where} applies only to variables that don't train: {listed(paths)}.")

    def _setting(self, key: str, value: float | None) -> tf.Variable:
        if value is None:
            raise ConfigError(f"{key} must be a number. Set it, or remove it from its file.")
        variable = tf.Variable(value, dtype=tf.float32, trainable=False)
        self.settings[f"{self._name}/{key}"] = variable
        return variable
