"""Writes the reference from the keys' declarations, `conf/` and the commands' parsers.

Run `python docs/reference/generate.py` after changing any of those.
"""

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.cli import COMMANDS, parser_of
from runner.config import SWEEP_SECTIONS, Config, options
from runner.config.catalog import built_in, built_in_defaults
from runner.config.keys import KEYS
from runner.config.keys.key import Key
from runner.config.rules import ANY

GENERATED = "<!-- Written by generate.py. Change the declarations, and run that. -->"
LEGEND = """\
Set a key as `SECTION.KEY=VALUE`, and pick from a group as `GROUP=CHOICE`. A choice takes the keys
that are listed beside it, and `???` must be given. A task or an experiment may change other
sections' defaults: `runner train task=gan --cfg job` shows the result.

The column *Later* says which commands may change a key once a run has begun. A fork also needs
its origin's data and shapes of weights. A *planned* key that is left `null` follows from the run's
length or task, and is stored as a value."""


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    blocks = {"keys.md": keys_page(), "commands.md": commands_page()}
    return {name: "\n\n".join([GENERATED, *page]) + "\n" for name, page in blocks.items()}


def keys_page() -> Iterator[str]:
    """The blocks of the page on config keys."""
    groups = built_in().groups()
    sections = list(dict.fromkeys([*(n for n in KEYS[""] if n in (*KEYS, *groups)), *groups]))
    yield from ("# Keys", LEGEND, ", ".join(f"[{name}](#{name})" for name in sections))
    yield "## General"
    yield _keys("", [name for name in KEYS[""] if name not in (*sections, "fork")])
    for section in sections:
        yield f"## {section}"
        if key := KEYS[""].get(section):
            yield key.help
        if section in groups:
            yield from _choices(section)
        if section in KEYS:
            yield _keys(section, list(KEYS[section]))


def commands_page() -> Iterator[str]:
    """The blocks of the page on the command line."""
    yield "# Commands"
    yield _table(["Command", "Does"], ([f"[`{n}`](#runner-{n})", d] for n, d in COMMANDS.items()))
    for name in COMMANDS:
        parser = parser_of(name)
        actions = [action for action in parser._actions if action.dest != "help"]
        actions.sort(key=lambda action: bool(action.option_strings))
        yield from (f"## runner {name}", str(parser.description))
        yield _table(["Argument", "Meaning"], ([_usage(a), _meaning(a)] for a in actions))


def _choices(group: str) -> Iterator[str]:
    catalog, default = built_in(), built_in().defaults().get(group)
    shared = catalog.shared(group, users=False)
    rows = [
        [
            f"`{kind}`" + " (default)" * (kind == default),
            catalog.description(group, kind),
            _settings({k: v for k, v in options(node).items() if (k, v) not in shared.items()}),
        ]
        for kind, node in catalog.options(group).items()
    ]
    columns = 2 if group == "experiment" else 3
    yield _table(["Choice", "Is", "Keys and defaults"][:columns], (row[:columns] for row in rows))
    if shared:
        yield f"Every choice that names code also takes {_settings(shared)}."


def _keys(section: str, names: Sequence[str]) -> str:
    is_group = section in built_in().groups()
    rows = (
        [
            f"`{name}`",
            *([] if is_group else [_code(built_in_defaults(section, name).get(""))]),
            "" if key.rule is ANY else key.rule.expected,
            key.help + " *Planned.*" * key.planned,
            _later(key, section),
        ]
        for name, key in ((name, KEYS[section][name]) for name in names)
    )
    return _table(["Key", *([] if is_group else ["Default"]), "Takes", "Meaning", "Later"], rows)


def _later(key: Key, section: str) -> str:
    if section in SWEEP_SECTIONS:
        return "resume" if key.resumable else "neither"
    if key.resumable:
        return "resume, fork"
    return "fork at step 0" if key.buffered else "fork" if key.forkable else "neither"


def _settings(node: Config) -> str:
    return ", ".join(_code(value, f"{name}=") for name, value in node.items())


def _code(value: object, prefix: str = "") -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return f"`{prefix}{text}`"


def _usage(action: argparse.Action) -> str:
    choices = "|".join(map(str, action.choices or ()))
    value = str(action.metavar or choices or action.dest.upper())
    forms = {0: "", "?": f"[{value}]", "*": f"[{value} …]", "+": f"{value} …"}
    words = [", ".join(action.option_strings), forms.get(action.nargs, value)]
    return f"`{' '.join(filter(None, words))}`"


def _meaning(action: argparse.Action) -> str:
    text = (action.help or "") % vars(action)
    return "Required: " * bool(action.required and action.option_strings) + text


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return text.replace("|", "\\|")


if __name__ == "__main__":
    for file, content in pages().items():
        Path(__file__).with_name(file).write_text(content, "utf-8")
