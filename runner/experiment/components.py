"""Finds the code that a choice names, and gives it the choice's options."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

from runner.config import OFFERED, Config, is_users, options
from runner.config.interpolation import for_code
from runner.errors import ConfigError, suggest
from runner.own_code import function_in


def locate(node: Config, where: str) -> Callable[..., Any]:
    """The function or class that a choice names. An error in its module keeps its traceback."""
    if node.get("_from_file_"):
        return function_in(str(node["path"]), f"{where}.path", default="build")
    target = str(node.get("_target_"))
    module, _, name = target.rpartition(".")
    wrong = f"{where}={node['kind']} has _target_: {target}"
    if not module or module.startswith("."):
        raise ConfigError(f"{wrong}. It must name a function or a class, as in module.name.")
    try:
        if module not in sys.modules:  # Its file may be new.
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


def name_of(node: Config) -> str:
    """The choice's code as messages name it: its file, or its `_target_`."""
    return str(node["path"] if node.get("_from_file_") else node["_target_"])


def bound(
    node: Config, where: str, *, without: tuple[str, ...] = (), **replaced: Any
) -> Callable[..., Any]:
    """The target, with the options as its keywords. `without` names those that the runner uses."""
    target, plain = locate(node, where), for_code(node, where)
    keywords = options(plain, without=without) | replaced
    if node.get("_from_file_"):
        del keywords["path"]
    if is_users(node):
        parameters = inspect.signature(target).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        for key in [] if takes_any else keywords.keys() - parameters.keys():
            if key in node.get(OFFERED, ()):
                del keywords[key]
                continue
            raise ConfigError(
                f"{name_of(node)} takes no {key}, so remove {where}.{key}. "
                f"{suggest(key, parameters)}"
            )
    return functools.partial(target, *plain.get("_args_", ()), **keywords)


def callable_of(node: Config, where: str, **settings: Any) -> Any:
    """A function with its options bound, or an instance of a class made from them."""
    return (call if inspect.isclass(locate(node, where)) else bound)(node, where, **settings)


def call(node: Config, where: str, *arguments: Any, **settings: Any) -> Any:
    """Call what `bound` gives. A ValueError from built-in code becomes a config error."""
    function = bound(node, where, **settings)
    check_call(function, node, where, *arguments)
    try:
        return function(*arguments)
    except ValueError as error:
        if is_users(node):
            raise
        reason = " ".join(str(error).split())
        raise ConfigError(f"Can't build {where}={node['kind']}: {reason}") from None


def check_call(
    function: Callable[..., Any], node: Config, where: str, /, *arguments: Any, **keywords: Any
) -> None:
    """Refuse a function whose signature doesn't fit these arguments."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except (TypeError, ValueError) as error:
        leading = {"model": "input_shape, outputs, and ", "loss": "y, the prediction, and "}
        first = leading.get(where, "") if arguments else ""
        raise ConfigError(
            f"Can't call {name_of(node)}: {error.__cause__ or error}. It is given {first}the keys "
            f"of {where} by name. Add one with +{where}.KEY=…"
        ) from None
