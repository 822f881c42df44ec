"""Finds the code that a choice names, and gives it the choice's options."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.config import Config, is_users, options
from runner.errors import ConfigError, suggest


def search_in(project: Path) -> None:
    """Let `_target_` name modules in the user's folder. Installed packages still come first."""
    if str(project) not in sys.path:
        sys.path.append(str(project))


def locate(node: Config, where: str) -> Callable[..., Any]:
    """An error inside the user's own module passes through, with its traceback."""
    target = str(node.get("_target_"))
    module, _, name = target.rpartition(".")
    wrong = f"{where}={node['kind']} has _target_: {target}"
    if not module or module.startswith("."):
        raise ConfigError(f"{wrong}. It must name a function or a class, as in module.name.")
    try:
        importlib.invalidate_caches()
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(
            f"{wrong}, but there is no module {error.name}. Run from the folder that holds it."
        ) from None
    if not callable(getattr(found, name, None)):
        names = [name for name in dir(found) if not name.startswith("_")]
        raise ConfigError(f"{wrong}, but {module} has no {name}. {suggest(name, names)}")
    return getattr(found, name)


def bound(
    node: Config, where: str, *, without: tuple[str, ...] = (), **replaced: Any
) -> Callable[..., Any]:
    """The target, with the options as its keywords. `without` names those that the runner uses."""
    target = locate(node, where)
    keywords = options(node, without=without) | replaced
    if is_users(node):
        parameters = inspect.signature(target).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        for key in [] if takes_any else keywords.keys() - parameters.keys():
            raise ConfigError(
                f"{node['_target_']} takes no {key}, so remove {where}.{key}. "
                f"{suggest(key, parameters)}"
            )
    return functools.partial(target, **keywords)


def callable_of(
    node: Config, where: str, *, without: tuple[str, ...] = (), **replaced: Any
) -> Callable[..., Any]:
    """A function with its options bound, or an instance of a class made from them."""
    function = bound(node, where, without=without, **replaced)
    return function() if inspect.isclass(locate(node, where)) else function


def call(
    node: Config, where: str, *arguments: Any, without: tuple[str, ...] = (), **replaced: Any
) -> Any:
    """A ValueError from built-in code means a bad option. A user's own code keeps its traceback."""
    function = bound(node, where, without=without, **replaced)
    try:
        return function(*arguments)
    except ValueError as error:
        if is_users(node):
            raise
        raise ConfigError(
            f"Can't build {where}={node['kind']}: {' '.join(str(error).split())}"
        ) from None
