"""Every config key, declared once. A key means the same in each choice of its group."""

import functools
from collections.abc import Iterator

from runner.config import Config, is_users, options
from runner.config import rules as r
from runner.config.keys import data, model, rl, run, table, task, update
from runner.config.keys.key import Key, Keys
from runner.errors import ConfigError
from runner.redaction import FROM_ENV, redact

# By section. The top level is "".
KEYS: dict[str, Keys] = {
    **run.SECTIONS,
    **update.SECTIONS,
    "task": task.KEYS | rl.KEYS,
    "model": model.KEYS,
    "data": data.KEYS | table.KEYS,
}
# Keys that hold named entries, and the section whose keys each entry has.
_ENTRIES = {
    "roles": "",
    "networks": "model",
    "groups": "groups",
    "transforms": "transforms",
    "penalties": "penalties",
    "constraints": "constraints",
    "terms": "loss",
}
_UNDECLARED = Key(r.ANY, "An option of the user's own code.")


@functools.cache
def declared(name: str) -> Key:
    """The declaration behind a dotted key, such as `roles.critic.clip.threshold`."""
    section, found, parts = "", _UNDECLARED, iter(name.split("."))
    for part in parts:
        found, section = KEYS[section].get(part, _UNDECLARED), _ENTRIES.get(part, part)
        if found is _UNDECLARED or found.rule is not r.ANY or section not in KEYS:
            break  # Any further parts are inside its value, as in tracking.tags.team.
        if part in _ENTRIES:
            next(parts, None)
    return found


def declarations() -> Keys:
    """Every declaration by its section and name, such as `clip.threshold`."""
    return {
        f"{section}.{name}".lstrip("."): key
        for section, keys in KEYS.items()
        for name, key in keys.items()
    }


def nodes(node: Config, section: str = "", prefix: str = "") -> Iterator[tuple[str, str, Config]]:
    """Each dictionary of keys in a config, after its section and the prefix of its dotted keys."""
    yield section, prefix, node
    for name, value in {} if is_users(node) else options(node).items():
        if isinstance(value, dict) and name in _ENTRIES:
            for entry, child in value.items():
                yield from nodes(child, _ENTRIES[name], f"{prefix}{name}.{entry}.")
        elif isinstance(value, dict) and name in KEYS:
            yield from nodes(value, name, f"{prefix}{name}.")


def check_types(config: Config) -> None:
    """Check every value, and put it in its standard form in place."""
    for section, prefix, node in nodes(config):
        for name, value in options(node).items():
            key = KEYS[section].get(name, _UNDECLARED)
            if value == "???":
                choice = f"{prefix[:-1]}={node.get('kind')}"
                raise ConfigError(f"{choice} needs {prefix}{name}. Add {prefix}{name}=…")
            is_unset = name in node.get(FROM_ENV, ()) and value == node[FROM_ENV][name]
            if (key.always or not is_users(node)) and not is_unset:
                node[name] = convert(key, prefix + name, value)


def convert(key: Key, name: str, value: object) -> object:
    """The value in its standard form. `name` is the dotted key, for the error."""
    try:
        return key.rule.convert(value)
    except (ValueError, TypeError):
        shown = "null" if value is None else repr(redact(value))
        message = f"{name} must be {key.rule.expected}, not {shown}. {key.hint}"
        raise ConfigError(message.rstrip()) from None
