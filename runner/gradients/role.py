"""A role: variables that share one loss, one optimizer and one gradient chain."""

import re
from collections.abc import Iterable

import keras

from runner.errors import ConfigError, listed


class Role:
    """Variables that train together: Keras models, layers and variables, main network first."""

    def __init__(self, *parts: keras.Layer | keras.Variable) -> None:
        self.networks = [part for part in parts if isinstance(part, keras.Layer)]
        self._parts = parts

    @property
    def weights(self) -> dict[str, keras.Variable]:
        """Trainable variables and statistics, by path."""
        each = (part.weights if isinstance(part, keras.Layer) else [part] for part in self._parts)
        return by_path(weight for weights in each for weight in weights)

    @property
    def trainable(self) -> dict[str, keras.Variable]:
        """The variables that train, by path."""
        return {path: weight for path, weight in self.weights.items() if weight.trainable}

    @property
    def frozen(self) -> list[keras.Variable]:
        """The weights that don't train. A trainable layer's statistics are not among them."""
        still = {id(w) for layer in self.layers if not layer.trainable for w in layer.weights}
        fixed = (weight for weight in self.weights.values() if not weight.trainable)
        return [w for w in fixed if id(w) in still or w.name in ("kernel", "bias", "embeddings")]

    @property
    def layers(self) -> list[keras.Layer]:
        """The networks and all the layers inside them."""
        return [layer for network in self.networks for layer in layers_of(network)]

    def last_layer(self) -> set[str]:
        """The paths of the main network's last layer that has weights."""
        own = {id(weight) for network in self.networks[:1] for weight in network.weights}
        paths = [path for path, weight in self.weights.items() if id(weight) in own]
        return {path for path in paths if path.rpartition("/")[0] == paths[-1].rpartition("/")[0]}

    def freeze(self, paths: Iterable[str]) -> None:
        """Stop training these. A layer with nothing left to train stops its statistics too."""
        weights = self.weights
        frozen = {id(weights[path]) for path in paths}
        for layer in self.layers:
            if layer.trainable_weights and all(id(w) in frozen for w in layer.trainable_weights):
                layer.trainable = False
        for weight in weights.values():
            if id(weight) in frozen:
                weight.trainable = False

    def freeze_for_run(self, paths: Iterable[str]) -> None:
        """`freeze`, until a later run that is given the same layers calls `undo_freezing`."""
        before = [part for part in (*self.layers, *self.weights.values()) if part.trainable]
        self.freeze(paths)
        for part in (part for part in before if not part.trainable):
            part._frozen_for_run = True

    def undo_freezing(self) -> None:
        """Undo any `freeze_for_run`. What the model's own code froze stays so."""
        for part in (*self.layers, *self.weights.values()):
            if vars(part).pop("_frozen_for_run", False):
                part._trainable = True  # A layer's setter would also reach all that is in it.


def layers_of(network: keras.Layer) -> list[keras.Layer]:
    """The network and every layer inside it. Keras has no public walk through custom layers."""
    return list(network._flatten_layers())


def seed_states(roles: Iterable[Role]) -> list[keras.Variable]:
    """The states of the seed generators in the roles' networks. Their order sets their draws."""
    variables = (v for role in roles for network in role.networks for v in network.variables)
    return [v for v in by_path(variables).values() if v.name == "seed_generator_state"]


def by_path(variables: Iterable[keras.Variable]) -> dict[str, keras.Variable]:
    """Each variable once. A path that comes again gets a number."""
    named: dict[str, keras.Variable] = {}
    for variable in {id(variable): variable for variable in variables}.values():
        path, count = variable.path, 1
        while path in named:
            count += 1
            path = f"{variable.path}_{count}"
        named[path] = variable
    return named


def select(paths: Iterable[str], match: str | None, exclude: str | None, where: str) -> list[str]:
    """The paths in which `match` is found and `exclude` isn't. `where` is their config key."""
    paths = list(paths)

    def found(pattern: str) -> list[str]:
        if hits := [path for path in paths if re.search(pattern, path)]:
            return hits
        raise ConfigError(
            f"{where}: {pattern!r} matches no variable. The paths are: {listed(paths, 40)}."
        )

    excluded = set(found(exclude)) if exclude else set()
    if chosen := [path for path in (found(match) if match else paths) if path not in excluded]:
        return chosen
    raise ConfigError(f"{where}: exclude leaves no variable. The paths are: {listed(paths, 40)}.")
