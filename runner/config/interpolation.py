"""Resolves `${…}`, and marks the values that came from the environment so that none is stored.

The dictionary that holds such a value has how it was written under `_from_env_`, which is what is
stored and shown. Where only the value itself can tell that training would change, it also has a
short, slow hash under `_digests_`.
"""

import contextlib
import functools
import hashlib
import itertools
import operator
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from runner.config import DIGESTS, PROJECT, Config, is_option, is_users
from runner.config.keys import convert, declared
from runner.errors import ConfigError
from runner.redaction import FROM_ENV, HIDDEN, redact, remember

Keys = tuple[str, ...]

# These name the run's own folder, so they can't be kept from it.
_PUBLIC = (("name",), ("output_dir",))
_HYDRAS = ("_target_", "_args_", "_partial_", "_recursive_", "_convert_")
_HYDRAS_FOLDERS = re.compile(
    r"\$\{\s*hydra:\s*(runtime\.output_dir|run\b|sweep\b|job\.(num|id|override_dirname))"
)


def resolve(config: Config, hydra: DictConfig | None = None) -> None:
    """Resolve new interpolations in place. `hydra` is what `${hydra:…}` reads."""
    leaves = [
        (node, path)
        for node, path in _leaves(config)
        if "${" in repr(node[path[-1]]) and path[-1] not in node.get(FROM_ENV, ())
    ]
    if not leaves:
        return
    source = _source(config)
    for node, path in leaves:
        name, written = path[-1], node[path[-1]]
        if found := _HYDRAS_FOLDERS.search(repr(written)):
            raise ConfigError(
                f"{_dotted(path)} asks for Hydra's {found[1]}, but runs are kept in folders of "
                "their own, which are made later. Use ${output_dir}, ${name} or ${seed}."
            )
        node[name], variables = _evaluate(source, path, hydra)
        if not variables or path in _PUBLIC:
            continue
        if _is_built_in(config, path) and not declared(_dotted(path)).rule.is_open:
            try:
                node[name] = _parsed(node[name], path)
                convert(declared(_dotted(path)), _dotted(path), node[name])
            except ConfigError:  # What such a key refuses may be a secret, so its error hides it.
                _remember(variables)
            continue
        node.setdefault(FROM_ENV, {})[name] = written
        _remember(variables)
        if digest := _digest(node[name], path):
            node.setdefault(DIGESTS, {})[name] = digest


def reopen(config: Config) -> None:
    """Give a stored config, in place, today's values from the environment, where it has them."""
    marked = [(node, path) for node, path in _leaves(config) if path[-1] in node.get(FROM_ENV, ())]
    source = functools.cache(lambda: _source(config))
    for node, path in marked:
        with contextlib.suppress(ConfigError):  # Only what needs the value asks for it.
            value, variables = _evaluate(source(), path, None)
            _remember(variables)
            name = _dotted(path)
            built_in = _is_built_in(config, path)
            node[path[-1]] = convert(declared(name), name, value) if built_in else value


def check_environment(config: Config) -> None:
    """Refuse a stored config whose values the environment lacks, or now gives differently."""
    for node, path in _leaves(config):
        name, dotted = path[-1], _dotted(path)
        if name not in node.get(FROM_ENV, ()) or dotted.startswith("tracking.tags."):
            continue
        written = node[FROM_ENV][name]
        _check_is_set(node, name, dotted)
        # A relative path has a digest until it is made absolute.
        then = node.get(DIGESTS, {}).get(name)
        if then and _digest(node[name], path) not in (then, None):
            raise ConfigError(
                f"{dotted} is {written}, which now gives another value than the run began with. "
                f"Set it back. If it has no bearing on training, add '{dotted}={written}'."
            )


def unmarked(node: Config) -> Config:
    """A copy without what ties it to one project and one environment."""
    marks = PROJECT, FROM_ENV, DIGESTS
    return {k: unmarked(v) if isinstance(v, dict) else v for k, v in node.items() if k not in marks}


def for_code(node: Config, where: str) -> Config:
    """A choice as its code gets it: without marks, and with nested `_target_`s built."""
    return dict(_plain(node, where, build=False, recursive=True))


def _plain(value: Any, where: str, *, build: bool, recursive: bool) -> Any:
    if isinstance(value, list):
        return [_plain(item, where, build=build, recursive=recursive) for item in value]
    if not isinstance(value, dict):
        return value
    for name, written in value.get(FROM_ENV, {}).items():
        _check_is_set(value, name, f"{where}.{name}")
        # This may be a worker's process, which got the config already resolved.
        _remember(re.findall(r"oc\.env:\s*(\w+)", str(written)))
    for name in (name for name, item in value.items() if redact(item, str(name)) == HIDDEN):
        remember(value[name], value.get(FROM_ENV, {}).get(name, HIDDEN))
    inner = recursive and value.get("_recursive_", True)
    items = {
        name: _plain(item, f"{where}.{name}", build=inner, recursive=inner)
        for name, item in value.items()
        if name not in (FROM_ENV, DIGESTS, "_origin_")
    }
    return _built(items, where) if build and "_target_" in items else items


def _built(node: Config, where: str) -> Any:
    """What Hydra's `instantiate` makes of a node, but with errors and text left as they are."""
    from hydra.utils import get_object

    try:
        target = get_object(node["_target_"])
    except (ImportError, ValueError):
        raise ConfigError(
            f"Can't import {where}._target_, {node['_target_']}. Write it as module.name, and "
            "run from the folder that holds the module."
        ) from None
    keywords = {name: item for name, item in node.items() if name not in _HYDRAS}
    call = functools.partial(target, *node.get("_args_", ()), **keywords)
    return call if node.get("_partial_") else call()


def _leaves(node: Config, above: Keys = ()) -> Iterator[tuple[Config, Keys]]:
    """The path of each value that isn't a dictionary, after the dictionary that holds it."""
    for name, value in list(node.items()):
        if is_option(str(name)) or name in ("kind", "_target_", "_args_"):
            path = (*above, name)
            yield from _leaves(value, path) if isinstance(value, dict) else [(node, path)]


def _dotted(path: Keys) -> str:
    return ".".join(map(str, path))


def _source(config: Config) -> DictConfig:
    """The config as it was written, so that a reference to a marked value is marked too."""

    def written(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {k: written(v) for k, v in (value | value.get(FROM_ENV, {})).items()}

    try:
        return OmegaConf.create(written(config))
    except OmegaConfBaseException as error:
        raise _unresolvable(error.full_key, error) from None


def _evaluate(source: DictConfig, path: Keys, hydra: DictConfig | None) -> tuple[Any, list[str]]:
    """The value at `path`, and the environment variables that were read for it."""
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.utils import setup_globals

    variables: list[str] = []

    def env(name: str, *default: Any) -> str | None:
        variables.append(name)
        return oc.env(name, *default)

    # Resolvers and Hydra's config belong to the process, and our caller may be using them too.
    setup_globals()
    OmegaConf.register_new_resolver("oc.env", env, replace=True)
    holder, outer = HydraConfig.instance(), HydraConfig.instance().cfg
    cwd = {"runtime": {"cwd": source.get(PROJECT) or str(Path.cwd())}}
    node = OmegaConf.to_container(hydra) if hydra else {}
    holder.cfg = OmegaConf.merge({"hydra": node}, {"hydra": cwd})  # type: ignore[assignment]
    try:
        value = functools.reduce(operator.getitem, path, source)
        is_nested = OmegaConf.is_config(value)
        return OmegaConf.to_container(value, resolve=True) if is_nested else value, variables
    except OmegaConfBaseException as error:
        raise _unresolvable(_dotted(path), error) from None
    finally:
        OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)
        holder.cfg = outer


def _unresolvable(name: object, error: Exception) -> ConfigError:
    reason = str(error).splitlines()[0]
    return ConfigError(f"Can't resolve {name}: {reason}. Write \\${{ for a plain ${{.")


def _is_built_in(config: Config, path: Keys) -> bool:
    """Whether the key is the runner's own, and not a user's option that has the same name."""
    *outer, parent = itertools.accumulate(path[:-1], operator.getitem, initial=config)
    if any(map(is_users, outer)):
        return False
    return not is_users(parent) or declared(_dotted(path)).always


def _parsed(value: Any, path: Keys) -> Any:
    """The environment holds only text, which a key that takes a number reads as if it was typed."""
    from runner.config.overrides import parse

    return parse([f"{_dotted(path)}={value}"])[0].value if isinstance(value, str) else value


def _remember(variables: list[str]) -> None:
    for name in variables:
        remember(os.environ.get(name), f"${{oc.env:{name}}}")


def _check_is_set(node: Config, name: str, dotted: str) -> None:
    if node[name] == (written := node[FROM_ENV][name]):
        raise ConfigError(
            f"{dotted} is {written}, and what comes from the environment is not stored. "
            "Set that variable."
        )


def _digest(value: Any, path: Keys) -> str | None:
    """None where a change shows anyway or is harmless: in data, paths, credentials and tracking."""
    is_path = isinstance(value, str) and Path(value).is_absolute()
    if path[0] == "data" or is_path or declared(_dotted(path)).resumable:
        return None
    return None if redact("x", str(path[-1])) != "x" else _slow_hash(repr(redact(value)))


@functools.cache
def _slow_hash(text: str) -> str:
    """Too short to single out a secret, and slow to try guesses against."""
    return hashlib.scrypt(text.encode(), salt=b"runner", n=2**14, r=8, p=1, dklen=3).hex()
