"""Assembles one role's updater from its view of the config."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from runner.config import Config, is_unused, options
from runner.errors import ConfigError, listed
from runner.experiment import components
from runner.gradients.average import Average
from runner.gradients.chain import Link
from runner.gradients.differentiate import Differentiator, Penalty
from runner.gradients.guard import LossScale, NonFiniteGuard
from runner.gradients.optimizers import Constraint, CustomUpdate, Group, OptimizerGroups
from runner.gradients.replicas import Replicas
from runner.gradients.role import Role, select
from runner.gradients.schedule import Schedule
from runner.gradients.updater import Updater
from runner.optim.schedules import constant

_SELECTION = ("match", "exclude", "exempt_last_layer")
_ONLY_RESCALE = ("global_norm", "percentile", "zscore")


class UpdaterBuilder:
    """`settings` collects the numbers that are held in variables, by role and config key."""

    def __init__(self, name: str, role: Role, config: Config) -> None:
        self._name, self._role, self._config = name, role, config
        self.settings: dict[str, tf.Variable] = {}

    def build(self, seeds: Sequence[keras.Variable], replicas: Replicas) -> Updater:
        config, clip = self._config, self._config["clip"]
        if not self._role.trainable:
            raise ConfigError(f"The role {self._name} has no variable to train.")
        claims = self._claim_and_freeze()
        if replicas.count > 1:
            for layer in self._role.layers:
                if isinstance(layer, keras.layers.BatchNormalization):
                    layer.synchronized = True

        chain = {
            f"transforms/{name}": self._link(node, f"transforms.{name}", bool(node.get("_clip_")))
            for name, node in config["transforms"].items()
        }
        example_clip = None
        if clip.get("_per_example_"):
            example_clip = self._link(clip, "clip", is_clip=True)
        elif clip.get("_target_"):
            chain["clip"] = self._link(clip, "clip", is_clip=True)

        scale = LossScale(**scaling) if (scaling := options(config["precision"])) else None
        penalties = {
            name: self._penalty(node, f"penalties.{name}")
            for name, node in config["penalties"].items()
        }
        optimizers: OptimizerGroups
        if is_unused(config, f"roles.{self._name}.optimizer"):
            self._check_own_descent(claims)
            schedule, optimizers = Schedule(constant), CustomUpdate(self._average())
        else:
            curve = components.callable_of(config["schedule"], "schedule", without=("warmup",))
            schedule, optimizers = (
                Schedule(curve, config["schedule"]["warmup"]),
                self._descent(claims),
            )
        return Updater(
            self._name,
            Differentiator(
                self._role,
                seeds,
                config["train"]["accumulate"],
                replicas,
                scale,
                penalties,
                example_clip,
            ),
            chain,
            NonFiniteGuard(**config["nonfinite"], scale=scale),
            schedule,
            optimizers,
            keep_gradients=config["log"]["histograms"],
        )

    def _claim_and_freeze(self) -> dict[str, list[str]]:
        """The paths of each parameter group that trains."""
        groups = self._config["groups"]
        claims = {name: self._select(group, f"groups.{name}") for name, group in groups.items()}
        for path in self._role.trainable:
            if len(owners := [name for name, paths in claims.items() if path in paths]) > 1:
                raise ConfigError(
                    f"The groups {listed(owners)} both claim {path}. "
                    "Narrow a match, or add an exclude."
                )
        self._role.freeze(
            path for name in groups if groups[name]["frozen"] for path in claims.pop(name)
        )
        if not self._role.trainable:
            raise ConfigError(f"The role {self._name} has no variable left to train. Freeze fewer.")
        return claims

    def _descent(self, claims: dict[str, list[str]]) -> OptimizerGroups:
        config, params = self._config, self._role.trainable
        rate = self._setting("optimizer.learning_rate", config["optimizer"].get("learning_rate"))
        claimed = {path for paths in claims.values() for path in paths}
        groups = {}
        if rest := [path for path in params if path not in claimed]:
            groups["default"] = self._group(config["optimizer"], rest, rate, 1.0)
        for name, paths in claims.items():
            node = config["groups"][name]
            optimizer, own_rate = config["optimizer"], rate
            if node["optimizer"]:
                optimizer = node["optimizer"]
                own_rate = self._setting(
                    f"groups.{name}.optimizer.learning_rate", optimizer.get("learning_rate")
                )
            groups[f"groups.{name}"] = self._group(
                optimizer, paths, own_rate, node["lr_multiplier"]
            )
        constraints = [
            Constraint(
                components.callable_of(node, f"constraints.{name}", without=_SELECTION),
                {path: params[path] for path in self._select(node, f"constraints.{name}")},
            )
            for name, node in config["constraints"].items()
        ]
        return OptimizerGroups(rate, groups, constraints, self._average())

    def _average(self) -> Average | None:
        decay = self._config["average"]["decay"]
        return Average(self._role.trainable, decay) if decay else None

    def _check_own_descent(self, claims: dict[str, list[str]]) -> None:
        """A top-level optimizer or schedule is for the other roles. The rest would mislead."""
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
        for key, given in {"constraints": config["constraints"], "groups": claims}.items():
            if given:
                raise ConfigError(
                    f"{why}, and {key} would change that. Give them to another role alone, as "
                    f"with roles.critic.{key}."
                )

    def _group(self, node: Config, paths: list[str], rate: tf.Variable, multiplier: float) -> Group:
        trainable = self._role.trainable
        params = {path: trainable[path] for path in paths}
        optimizer = components.call(node, "optimizer")
        for own in (
            "clipnorm",
            "clipvalue",
            "global_clipnorm",
            "use_ema",
            "loss_scale_factor",
            "gradient_accumulation_steps",
        ):
            if getattr(optimizer, own):
                raise ConfigError(
                    f"optimizer={node['kind']} sets Keras's {own}, which would bypass the gradient "
                    "chain. Use clip, average.decay, precision or train.accumulate."
                )
        if pattern := self._config["no_decay"]:
            exempt = select(self._role.weights, pattern, None, "no_decay")
            optimizer.exclude_from_weight_decay([params[path] for path in exempt if path in params])
        for pattern in node.get("exclude_layers") or []:
            select(self._role.weights, pattern, None, "optimizer.exclude_layers")
        optimizer.build(list(params.values()))
        return Group(optimizer, params, rate, multiplier)

    def _link(self, node: Config, where: str, is_clip: bool) -> Link:
        paths = self._select(node, where)
        if node.get("exempt_last_layer"):
            last = self._role.last_layer()
            if not (paths := [path for path in paths if path not in last]):
                raise ConfigError(
                    f"{node['kind']} exempts the last layer, which leaves nothing to clip. "
                    f"Add {where}.exempt_last_layer=false."
                )
        held = {
            key: self._setting(f"{where}.{key}", node[key]) for key in ["threshold"] if key in node
        }
        return Link(components.callable_of(node, where, without=_SELECTION, **held), paths, is_clip)

    def _penalty(self, node: Config, where: str) -> Penalty:
        function = components.callable_of(node, where, without=(*_SELECTION, "weight"))
        return Penalty(
            function,
            node.get("weight", 1.0),
            self._select(node, where),
            bool(node.get("_on_gradients_")),
        )

    def _select(self, node: Config, where: str) -> list[str]:
        """Patterns may name frozen variables too, as long as they leave one that trains."""
        trainable = self._role.trainable
        paths = select(self._role.weights, node["match"], node["exclude"], where)
        if training := [path for path in paths if path in trainable]:
            return training
        raise ConfigError(f"{where} applies only to variables that don't train: {listed(paths)}.")

    def _setting(self, key: str, value: float | None) -> tf.Variable:
        if value is None:
            raise ConfigError(f"There is no {key}. Add it to the optimizer's file.")
        variable = tf.Variable(value, dtype=tf.float32, trainable=False)
        self.settings[f"{self._name}/{key}"] = variable
        return variable
