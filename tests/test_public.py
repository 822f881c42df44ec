"""What users' scripts rely on. A line may be added to public.txt, and none changed or removed."""

import inspect
from pathlib import Path

import runner
from runner.cli import COMMANDS, parser_of
from runner.config import flatten
from runner.config.catalog import BUILT_IN, Catalog, read_yaml
from runner.data.dataset import Spec, Split
from runner.gradients.updater import Updater
from support import choices


def commands():
    for name in COMMANDS:
        actions = [action for action in parser_of(name)._actions if action.dest != "help"]
        yield f"runner {name}"
        positional = [action for action in actions if not action.option_strings]
        for action in actions:
            for flag in action.option_strings or [f"argument {positional.index(action)}"]:
                yield f"runner {name} {flag}"
                yield from (f"runner {name} {flag} {choice}" for choice in action.choices or ())


def keys():
    def public(config):
        return [key for key in flatten(config) if "._" not in f".{key}"]

    yield from (key for key in public(read_yaml(BUILT_IN / "config.yaml")) if key != "defaults")
    for group in Catalog().groups():
        for kind in choices(group):
            yield f"{group}={kind}"
            if group != "experiment":
                own = public(Catalog().option(group, kind))
                yield from (f"{group}={kind} {key}" for key in own if key != "kind")


def described(path, member):
    """A line for each parameter, so that an optional one can be added."""
    yield path
    if callable(member):
        for place, parameter in enumerate(inspect.signature(member).parameters.values()):
            place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else place
            yield f"{path} {place}: {parameter.replace(annotation=parameter.empty)}"


def annotated(owner):
    return [name for base in owner.__mro__ for name in inspect.get_annotations(base)]


def python():
    for name in runner.__all__:
        made_for_users = name in ("Context", "ConfigError", "RunnerError")
        yield from described(f"runner.{name}", None if made_for_users else getattr(runner, name))
    members = {
        runner.Task: [*dir(runner.Task), *annotated(runner.Task)],
        runner.Batch: ["data", "weight", "row"],
        runner.Batches: ["collect", "at"],
        runner.Context: [*runner.Context.__annotations__, "function"],
        runner.Run: ["summary", "trace"],
        runner.Transform: ["initial_state"],
        Updater: ["update"],
        Spec: ["input_shape", "outputs"],
        Split: ["x", "y"],
    }
    for owner, names in members.items():
        for name in dict.fromkeys(name for name in names if not name.startswith("_")):
            if hasattr(owner, name) or name in annotated(owner):
                yield from described(f"{owner.__name__}.{name}", getattr(owner, name, None))
    yield from (f"Run.{name}" for name in vars(runner.Run("anywhere")) if name == "dir")


def surface():
    return [*commands(), *keys(), *python()]


def test_the_public_surface_is_the_listed_one():
    now, listed = (
        set(surface()),
        set(Path(__file__).with_name("public.txt").read_text().splitlines()),
    )
    assert sorted(listed - now) == [], "users rely on these"
    assert sorted(now - listed) == [], "add these to tests/public.txt, to keep them from now on"
