"""The type of every key, by section. A key means the same in each choice of its group."""

from runner.config import Config, is_users, options
from runner.config import rules as r
from runner.config.schema import data, model, rl, run, sequence, sweep, table, task, update
from runner.errors import ConfigError
from runner.redaction import redact

SCHEMA: dict[str, dict[str, r.Rule]] = {}
for _part in (run, task, sequence, rl, model, data, table, update, sweep):
    for _section, _rules in _part.SECTIONS.items():
        SCHEMA.setdefault(_section, {}).update(_rules)

# Sections that hold named entries, and the section that each entry belongs to.
_ENTRIES = {
    "roles": "",
    "networks": "model",
    "groups": "groups",
    "transforms": "transforms",
    "penalties": "penalties",
    "constraints": "constraints",
    "terms": "loss",
}
# The runner itself reads these keys, so their rules hold for a user's component too.
_ALWAYS = {"match", "exclude", "threshold", "learning_rate", "warmup", "weight"}
_ALWAYS |= {"path", "val_fraction", "split_seed", "normalize"}
_HINTS = {"threshold": " To turn clipping off, use clip=none."}


def check_types(node: Config, section: str = "", prefix: str = "") -> None:
    """Check every value, and put it in its standard form in place."""
    rules = SCHEMA.get(section, {})
    for key, value in options(node).items():
        name, own = prefix + key, is_users(node)
        if isinstance(value, dict) and key in _ENTRIES and not own:
            for entry, child in value.items():
                check_types(child, _ENTRIES[key], f"{name}.{entry}.")
        elif isinstance(value, dict) and (not section or "kind" in value) and not own:
            check_types(value, key, f"{name}.")
        elif value == "???":
            raise ConfigError(f"{prefix[:-1]}={node.get('kind')} needs {name}. Add {name}=…")
        elif key in rules and (not own or key in _ALWAYS):
            node[key] = convert(rules[key], name, value)


def convert(rule: r.Rule, name: str, value: object) -> object:
    try:
        return rule.convert(value)
    except (ValueError, TypeError):
        shown = "null" if value is None else repr(redact(value))
        hint = _HINTS.get(name.rpartition("clip.")[2], "")
        raise ConfigError(f"{name} must be {rule.expected}, not {shown}.{hint}") from None
