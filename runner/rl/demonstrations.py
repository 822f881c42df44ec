"""An expert's steps, as a split: observations, and actions in a policy's units."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from runner.data import npz
from runner.data.dataset import Split
from runner.data.lazy import pieces
from runner.errors import ConfigError, listed
from runner.rl.actions import Discrete
from runner.rl.collector import Collector
from runner.rl.environment import EnvFactory

_NAMES = ("observations", "actions")
_HOW = "Write it with np.savez(path, observations=…, actions=…), with a row for each step."


def balance_pole(observations: np.ndarray) -> np.ndarray:
    """CartPole's scripted expert: push towards where the pole is going, and a little the cart."""
    return (observations @ np.array([0.03, 0.1, 1.0, 0.3]) > 0).astype(int)


def recorded(
    factory: EnvFactory, expert: Callable[[np.ndarray], np.ndarray], episodes: int
) -> Split:
    """The steps of `episodes` episodes that `expert` plays, in the environment's own units."""
    rollout = Collector(factory, episodes).rollout(
        lambda raw: factory.actions.from_env(np.asarray(expert(raw.astype(np.float32)))),
        factory.encoding["time_limit"],
        np.random.default_rng(0),
        episodes=True,
    )
    valid = rollout.valid > 0
    return Split.of(rollout.observations[:-1][valid], rollout.actions[valid])


def read(path: Path, factory: EnvFactory) -> Split:
    """The steps in an `.npz` file, checked against the environment's spaces."""
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. Set task.demonstrations to a file or a run.")
    space = factory.actions
    arrays, others = npz.arrays_in(str(path), _NAMES, _HOW)
    if missing := [name for name in _NAMES if name not in arrays]:
        raise ConfigError(f"{path} has no {missing[0]}, only: {listed([*arrays, *others])}. {_HOW}")
    observations = _rows(arrays, "observations", factory.shape, path)
    actions = _rows(arrays, "actions", () if isinstance(space, Discrete) else space.low.shape, path)
    if len(observations) != len(actions):
        raise ConfigError(
            f"{path} has {len(observations):,} observations and {len(actions):,} actions. "
            "Give each action the observation that it answered, and leave out the final ones."
        )
    if factory.encoding["pixels"] and not all(map(_are_bytes, pieces(observations))):
        raise ConfigError(
            f"The observations in {path} must be whole numbers from 0 to 255, as "
            f"task.env={factory.name} gives its pixels. Save them unscaled."
        )
    if isinstance(space, Discrete) and not np.isin(actions - space.start, range(space.size)).all():
        raise ConfigError(
            f"The actions in {path} must be whole numbers from {space.start} to "
            f"{space.start + space.size - 1}, as task.env={factory.name} takes them."
        )
    return Split.of(observations, space.from_env(actions))


def digest(split: Split) -> str:
    """A line that tells these steps from any others."""
    return f"{len(split):,} steps, checksum {zlib.crc32(split.x.tobytes() + split.y.tobytes()):08x}"


def _are_bytes(values: np.ndarray) -> bool:
    return bool((values == values.round().clip(0, 255)).all())


def _rows(
    arrays: dict[str, np.ndarray], name: str, shape: tuple[int, ...], path: Path
) -> np.ndarray:
    array = arrays[name]
    own, wanted = ([n for n in sizes if n != 1] for sizes in (array.shape[1:], shape))
    if not (array.ndim and array.size) or own != wanted:
        raise ConfigError(
            f"The {name} in {path} have shape {array.shape}, and the environment's need "
            f"({', '.join(map(str, ['steps', *shape]))}). {_HOW}"
        )
    if array.dtype.kind not in "biuf":
        what = "text" if array.dtype.kind in "SU" else f"{array.dtype} values"
        raise ConfigError(f"The {name} in {path} are {what}. Convert them to real numbers.")
    with np.errstate(over="ignore"):
        rows = array.reshape(-1, *shape).astype(np.float32)
    if not (finite := np.isfinite(rows).reshape(len(rows), -1).all(axis=1)).all():
        raise ConfigError(
            f"The {name} in {path} are not all finite numbers that fit float32, first in row "
            f"{finite.argmin()}. Leave those steps out."
        )
    return rows
