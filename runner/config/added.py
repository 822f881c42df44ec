"""Keeps a config equal to one that was stored before some of its keys existed.

Runs and sweeps are told apart by a hash of their configs. A key that is listed here is left out of
it while it has the listed value, so the same command still continues an older folder.
"""

from runner.config import Config

# Each key that a section or a choice has gained since its release, with the value at which it
# changes nothing. It is named by the section or the choice: `train.shuffle`, `resnet.dropout`.
ADDED: dict[str, object] = {}


def without_added(node: Config, section: str = "") -> Config:
    """A copy without the keys that a config from before them would have lacked."""
    owner, kept = node.get("kind", section), {}
    for key, value in node.items():
        name = f"{owner}.{key}" if owner else key
        if name in ADDED and ADDED[name] == value:
            continue
        # The user names a group, and its keys are the same under any name.
        inner = section if section == "groups" else key
        kept[key] = without_added(value, inner) if isinstance(value, dict) else value
    return kept
