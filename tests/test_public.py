"""What users' scripts rely on. A line may be added to public.txt, and none changed or removed."""

import argparse
import importlib
import inspect
from pathlib import Path

import runner
from runner.cli import COMMANDS
from runner.config import flatten
from runner.config.catalog import BUILT_IN, Catalog, read_yaml
from support import choices


def commands():
    for name in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"runner.cli.commands.{name}").add_arguments(parser)
        yield f"runner {name}"
        for action in parser._actions:
            for flag in action.option_strings or [action.dest.upper()]:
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


def python():
    def signature(name, function):
        parameters = inspect.signature(function).parameters.values()
        plain = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        return f"{name}{inspect.Signature(plain)}"

    for name in runner.__all__:
        member = getattr(runner, name)
        if isinstance(member, type) and issubclass(member, Exception):
            yield f"runner.{name}"
        else:
            yield signature(f"runner.{name}", member)
    methods = {
        "Task": [name for name in vars(runner.Task) if not name.startswith("_")],
        "Batches": ["collect", "at"],
        "Context": ["function"],
        "Run": ["summary", "trace"],
        "Transform": ["initial_state"],
    }
    for owner, names in methods.items():
        for name in names:
            member, path = getattr(getattr(runner, owner), name), f"runner.{owner}.{name}"
            yield signature(path, member) if callable(member) else path


def surface():
    return [*commands(), *keys(), *python()]


def test_the_public_surface_is_the_listed_one():
    now, listed = (
        set(surface()),
        set(Path(__file__).with_name("public.txt").read_text().splitlines()),
    )
    assert sorted(listed - now) == [], "users rely on these"
    assert sorted(now - listed) == [], "add these to tests/public.txt, to keep them from now on"
