"""The choices of each config group: the package's own, and those in the user's `conf/`."""

import copy
import functools
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config import Config, is_users
from runner.errors import ConfigError, suggest

BUILT_IN = Path(str(resources.files("runner.conf")))
_GROUPS = sorted({file.parent.name for file in BUILT_IN.glob("*/*.yaml")})
NEW_GROUP = {
    "match": None,
    "exclude": None,
    "lr_multiplier": 1.0,
    "optimizer": None,
    "frozen": False,
}
# Starts of `_target_`s that stored configs and users' files may hold, and what they are now.
_MOVED = {
    "runner.tasks.losses.": "runner.nn.losses.",
    "runner.build.model.": "runner.experiment.model.",
    **{
        f"runner.tasks.{name}.": f"runner.rl.agents.{name}."
        for name in ("a2c", "ddpg", "dqn", "gail", "reinforce", "trpo")
    },
}


class Catalog:
    """Finds and reads choices in the package, in `./conf` and in any further folders."""

    def __init__(self, extra_folders: Iterable[Path] = ()) -> None:
        own = [folder.resolve() for folder in (Path("conf"), *extra_folders) if folder.is_dir()]
        self.user_folders = [folder for folder in own if folder != BUILT_IN.resolve()]
        self._options: dict[tuple[str, str], Config] = {}

    def groups(self) -> list[str]:
        """The names of the config groups."""
        return list(_GROUPS)

    def defaults(self) -> dict[str, str]:
        """The default choice of each group that has one."""
        listed = read_yaml(BUILT_IN / "config.yaml")["defaults"][1:]
        return {group: kind for item in listed for group, kind in item.items() if kind}

    def files(self, group: str) -> dict[str, Path]:
        """Each choice's file. As in Hydra's search path, a built-in choice comes first."""
        found = dict(_built_in_files(BUILT_IN / group))
        for folder in self.user_folders:
            found |= {name: f for name, f in _files(folder / group).items() if name not in found}
        return found

    def file(self, group: str, choice: object) -> Path:
        """The file of one choice. An unknown choice is an error that suggests others."""
        files = self.files(group)
        if not isinstance(choice, str) or choice not in files:
            shown = "null" if choice is None else choice
            raise ConfigError(f"There is no {group}={shown}. {suggest(str(choice), files)}")
        return files[choice]

    def description(self, group: str, choice: str) -> str:
        """The first comment in the choice's file."""
        lines = self.file(group, choice).read_text("utf-8", "replace").splitlines()
        comments = (line[1:].strip() for line in lines if line.startswith("#"))
        return next((text for text in comments if not text.startswith("@package")), "")

    def option(self, group: str, choice: object) -> Config:
        """A fresh node for one choice, with its defaults."""
        if (group, str(choice)) not in self._options:
            self._options[group, str(choice)] = self._load(group, self.file(group, choice), choice)
        return copy.deepcopy(self._options[group, str(choice)])

    def options(self, group: str) -> dict[str, Config]:
        """A fresh node for each choice of a group."""
        return {choice: self.option(group, choice) for choice in self.files(group)}

    def shared(self, group: str, users: bool = True) -> Config:
        """The keys that every choice of a group takes, with their defaults. A user's take more."""
        files = (BUILT_IN / group / name for name in ["_shared.yaml", *["_own.yaml"] * users])
        return {k: v for file in files if file.exists() for k, v in read_yaml(file).items()}

    def _load(self, group: str, file: Path, choice: object) -> Config:
        node = read_yaml(file)
        parents = [name for name in node.pop("defaults", []) if isinstance(name, str)]
        if "@package _global_" in file.read_text("utf-8"):
            node = node.get(group, {})
        for parent in reversed(parents):
            if parent != "_self_":
                node = self.option(group, parent) | node
        node.pop("kind", None)
        if node.get("_target_"):
            node["_target_"] = moved(node["_target_"])
            shared = self.shared(group, is_users(node))
            node |= {key: value for key, value in shared.items() if key not in node}
        return {"kind": choice, **node}

    def refuse_hidden(self, group: str, choice: object) -> None:
        """Refuse a choice that the user has too, since the package's would be taken."""
        file = self.file(group, choice)
        for twin in (folder / group / file.name for folder in self.user_folders):
            hidden = file.is_relative_to(BUILT_IN) and twin.is_file()
            if hidden and twin.read_bytes() != file.read_bytes():
                raise ConfigError(
                    f"{twin} has the name of a built-in choice. Rename it, and choose it by its "
                    f"new name. It can extend that one with `defaults: [{choice}, _self_]`."
                )


def moved(target: str) -> str:
    """Where the component that a `_target_` named in an earlier version is now."""
    old = next((start for start in _MOVED if str(target).startswith(start)), None)
    return _MOVED[old] + target.removeprefix(old) if old else target


@functools.cache
def built_in() -> Catalog:
    """The package's own choices, whatever the working directory holds."""
    catalog = Catalog()
    catalog.user_folders = []
    return catalog


@functools.cache
def built_in_defaults(section: str, name: str) -> dict[str, Any]:
    """A key's default in each built-in choice that has it. Outside a group, the choice is ""."""
    top = read_yaml(BUILT_IN / "config.yaml")
    plain = NEW_GROUP if section == "groups" else top.get(section) if section else top
    choices = {"": plain} if plain else built_in().options(section)
    choices = {"": built_in().shared(section)} | choices
    return {kind: node[name] for kind, node in choices.items() if name in node}


def read_yaml(file: Path) -> Config:
    """Read a config file as Hydra does, leaving its interpolations unresolved."""
    return copy.deepcopy(_read_built_in(file)) if file.is_relative_to(BUILT_IN) else _read(file)


def _read(file: Path) -> Config:
    try:
        node = OmegaConf.to_container(OmegaConf.load(file))
    except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeDecodeError) as error:
        reason = " ".join(str(error).split())
        raise ConfigError(f"Can't read {file} as UTF-8 YAML: {reason}") from None
    if not isinstance(node, dict):
        raise ConfigError(f"{file} must hold `key: value` lines, not a list.")
    return {str(key): value for key, value in node.items()}


def _files(folder: Path) -> dict[str, Path]:
    files = sorted(folder.rglob("[!_]*.yaml"))
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


_read_built_in, _built_in_files = functools.cache(_read), functools.cache(_files)
