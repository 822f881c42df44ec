"""Composes a config: the files are picked and merged, then the overrides edit the result."""

import contextlib
import copy
import functools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config import (
    COPYING,
    OFFERED,
    PROJECT,
    SWEEP_SECTIONS,
    Config,
    fine_tuning,
    fits,
    flatten,
    interpolation,
    is_unused,
    is_users,
    options,
)
from runner.config.catalog import BUILT_IN, Catalog, read_yaml
from runner.config.edit import KIND_IS_TAKEN, Editor, UnknownKey
from runner.config.keys import check_types, convert, declared
from runner.config.overrides import Override, parse
from runner.config.refusals import refuse_impossible
from runner.errors import ConfigError
from runner.redaction import redact_override

_COMPOSING_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError)
# By the choices typed. The package's own files don't change while a process runs.
_COMPOSED_BUILT_INS: dict[tuple[Override, ...], tuple[Config, Config]] = {}


@dataclass(frozen=True)
class RunConfig:
    """A checked config, and the overrides and Hydra flags that made it."""

    config: Config
    overrides: list[str]
    flags: Sequence[str] = ()


class Composer:
    """Makes configs from overrides. Files are composed once for each set of group choices."""

    def __init__(self, config_dirs: Sequence[Path] = (), config_name: str | None = None) -> None:
        """`config_name` names a file in the user's folders to start from, in place of ours."""
        self.catalog = Catalog(config_dirs)
        self.config_name = config_name
        self.flags = [f"--config-dir={folder}" for folder in config_dirs]
        self.flags += [f"--config-name={config_name}"] if config_name else []
        self._home = self._folder_of(config_name) if config_name else None
        self._group_at = Editor({}, self.catalog).group_at
        self._composed = {} if self.catalog.user_folders else _COMPOSED_BUILT_INS
        self._composed_by_hydra = functools.cache(self.hydra_config)

    def request(self, overrides: Sequence[Override], *, drop: bool = False) -> RunConfig:
        """The checked config. With `drop`, overrides of keys that its choices lack are dropped."""
        overrides = for_one_run(overrides)
        if any(override.key == "script" and override.value for override in overrides):
            return self.request_for_fit(overrides, fits.OF_A_SCRIPT, drop=drop)
        return self._request(overrides, drop)

    def request_for_fit(
        self, overrides: Sequence[Override], also: Sequence[str] = (), *, drop: bool = False
    ) -> RunConfig:
        """The same for a call of `fit`. `also` names more keys that may be set."""
        for override in overrides:
            if error := fits.idle_error(override, also):
                if declared(fits.split_role(override)[1]) is declared("unknown"):
                    self._request([override], False)  # It names the key that may have been meant.
                raise error
        own = [one for one in overrides if fits.edits_own_optimizer(one, overrides)]
        composed = [one for one in overrides if one not in own]
        request = self._request([*parse(["task=fit"]), *composed], drop)
        editor = Editor(request.config, self.catalog)
        for one in own if request.config["script"] else ():  # They tell a sweep's jobs apart.
            value = convert(declared(one.key), one.key, one.value)
            editor.node(one.path[:-1], one.path)[one.path[-1]] = value
        kept = {*request.overrides, *(redact_override(one.text) for one in own)}
        typed = (redact_override(one.text) for one in overrides)
        return replace(request, overrides=[text for text in typed if text in kept])

    def _request(self, overrides: Sequence[Override], drop: bool) -> RunConfig:
        choices = tuple(filter(self._picks_a_file, overrides))
        edits = [override for override in overrides if override not in choices]
        config, copying = copy.deepcopy(self._from_files(choices))
        editor, node = Editor(config, self.catalog), config["optimizer"]
        named = self._named(overrides)
        if is_users(config["model"]) and node["kind"] == "adam" and "optimizer" not in named:
            default = self.catalog.option("optimizer", "adam")  # It yields to a model's `compile`.
            node[OFFERED] = [key for key in options(node) if node[key] == default[key]]
        for idle in (choice for choice in choices if is_unused(config, choice.key)):
            if not drop:
                editor.check_used(idle)
            return self._request([item for item in overrides if item is not idle], True)

        dropped = editor.apply([edit for edit in edits if edit.path[0] == "model"], drop=drop)
        task = config["task"]["kind"]
        if config["model"].get("_hub_") and task in ("supervised", "sequence") and not self._home:
            usual, _ = self._from_files(tuple(parse([f"task={task}"])))
            editor.apply(fine_tuning.defaults(config, usual, named))
        rest = [edit for edit in edits if edit.path[0] not in ("model", *COPYING)]
        dropped += editor.apply(rest, drop=drop)
        for section, entries in copying.items():
            editor.set((section,), entries, add=True)
        dropped += editor.apply([edit for edit in edits if edit.path[0] in COPYING], drop=drop)
        for *path, name in (key.split(".") for key in flatten(config)):
            if name == "_args_" and self._group_at(tuple(path)):
                raise ConfigError(
                    f"{'.'.join(path)}._args_ can't be used, as the runner gives a choice its "
                    "positional arguments. Write each one by name, as a key of its own."
                )
        kept = [redact_override(item.text) for item in overrides if item not in dropped]
        for section in SWEEP_SECTIONS:
            del config[section]
        config[PROJECT] = str(Path.cwd())
        hydras = self._composed_by_hydra(choices).hydra if "hydra:" in repr(config) else None
        return RunConfig(checked(config, hydra=hydras), kept, self.flags)

    def sweep_settings(self, overrides: Sequence[Override]) -> Config:
        """The `search` and `sweep` sections, from these overrides and the preset they choose."""
        config, _ = self._from_files(tuple(item for item in overrides if item.key == "experiment"))
        return with_sweep_settings({key: config[key] for key in SWEEP_SECTIONS}, overrides)

    def hydra_arguments(self, overrides: Sequence[Override]) -> list[str]:
        """The overrides that Hydra itself applies, with the user's folders on its search path."""
        chosen = [item for item in overrides if item.is_hydras or self._picks_a_file(item)]
        others = [f"file://{path}" for path in self.catalog.user_folders if path != self._home]
        folders = ",".join(map(quoted, ["pkg://runner.conf", *others] if self._home else others))
        arguments = [item.text if item.is_hydras else self._choice(item) for item in chosen]
        return [*arguments, f"hydra.searchpath=[{folders}]"]

    @property
    def config_path(self) -> str:
        """The folder of the first file, as `hydra.main` takes it."""
        return str(self._home or "pkg://runner.conf")

    def hydra_config(self, overrides: Sequence[Override]) -> DictConfig:
        """Hydra's own composition, with its `hydra` node."""
        arguments = self.hydra_arguments(overrides)
        try:
            with self.own_hydra() as name, warnings.catch_warnings(action="ignore"):
                return hydra.compose(name, arguments, return_hydra_config=True)
        except _COMPOSING_ERRORS as error:
            reason = " ".join(str(error).split("Config search path")[0].split())
            raise ConfigError(f"Can't compose the config: {reason}") from None

    @contextlib.contextmanager
    def own_hydra(self) -> Iterator[str]:
        """Yields the name to compose. Hydra is a singleton, and our caller may be using it too."""
        outer = GlobalHydra.instance().hydra
        GlobalHydra.instance().clear()
        try:
            # Hydra looks for the first file only where it is initialised.
            with (
                hydra.initialize_config_dir(str(self._home), version_base="1.3")
                if self._home
                else hydra.initialize_config_module("runner.conf", version_base="1.3")
            ):
                yield self.config_name or "config"
        finally:
            GlobalHydra.instance().hydra = outer

    def _named(self, overrides: Sequence[Override]) -> set[str]:
        """The keys and groups that the command, its preset or the user's own first file names."""
        presets = (one.value for one in overrides if one.key == "experiment" and one.value)
        files = [self.catalog.file("experiment", name) for name in presets]
        if self._home and self.config_name:
            files.append(self._home / f"{self.config_name.removesuffix('.yaml')}.yaml")
        named = {one.key for one in overrides}
        for written in map(read_yaml, files):
            entries = (entry for entry in written.get("defaults") or () if isinstance(entry, dict))
            named |= {*flatten(written), *(re.split("[ /]", key)[-1] for e in entries for key in e)}
        return named

    def _folder_of(self, name: str) -> Path | None:
        file = f"{name.removesuffix('.yaml')}.yaml"
        # A folder that was typed comes before ./conf.
        holders = [path for path in reversed(self.catalog.user_folders) if (path / file).is_file()]
        if not holders and file != "config.yaml":
            raise ConfigError(f"There is no {file} in conf/. Add --config-dir with its folder.")
        return holders[0] if holders else None

    def _picks_a_file(self, override: Override) -> bool:
        if override.key == "experiment":
            return True
        is_group = self._group_at(override.path) == override.key
        return is_group and isinstance(override.value, str) and not self._home

    def _choice(self, override: Override) -> str:
        if override.key == "experiment" and override.value is None:
            return "experiment=null"
        read_yaml(self.catalog.file(override.key, override.value))  # For a clear error.
        self.catalog.refuse_hidden(override.key, override.value)
        return f"{override.key}={quoted(override.value)}"

    def _from_files(self, choices: tuple[Override, ...]) -> tuple[Config, Config]:
        """The config that the files give, and their `networks` and `roles`."""
        if choices not in self._composed:
            composed, picked = self._read_directly(choices) or self._read_by_hydra(choices)
            composed = interpolation.unmarked(composed)  # A stored config can start a new run.
            late = {section: composed.pop(section, None) for section in COPYING}
            config = self._replay(composed, picked, {choice.key for choice in choices})
            self._composed[choices] = config, late
        return self._composed[choices]

    def _read_by_hydra(self, choices: tuple[Override, ...]) -> tuple[Config, Config]:
        """The merged files, and each group's choice."""
        composed = cast(Config, OmegaConf.to_container(self._composed_by_hydra(choices)))
        return composed, composed.pop("hydra")["runtime"]["choices"]

    def _read_directly(self, choices: tuple[Override, ...]) -> tuple[Config, Config] | None:
        """The same without Hydra, which is slow. None if a preset or a user's file needs it."""
        typed = {choice.key: choice.value for choice in choices}
        if self._home or "experiment" in typed:
            return None
        files = {group: self.catalog.file(group, kind) for group, kind in typed.items()}
        composed = {group: read_yaml(file) for group, file in files.items()}
        own = [file for file in files.values() if not file.is_relative_to(BUILT_IN)]
        if any(re.search("@package|defaults", file.read_text("utf-8")) for file in own):
            return None
        picked = self.catalog.defaults()
        if "task" in files and "@package _global_" in files["task"].read_text("utf-8"):
            task = composed.pop("task")
            for item in task.pop("defaults", []):
                picked |= {key.removeprefix("override /"): kind for key, kind in item.items()}
            composed |= {key: composed.get(key, {}) | node for key, node in task.items()}
        return composed, picked | typed

    def _replay(self, composed: Config, picked: Config, typed: set[str]) -> Config:
        """Set each composed key on the defaults, so that a typo in a file fails like any other."""
        defaults, groups = read_yaml(BUILT_IN / "config.yaml"), self.catalog.defaults()
        del defaults["defaults"]
        editor = Editor(dict.fromkeys(["task", *groups]) | defaults, self.catalog)
        for key in ("transforms", "penalties", "constraints", "groups", *COPYING):
            editor.config[key] = {}
        tasks_own = read_yaml(self.catalog.file("task", picked.get("task", groups["task"])))
        for group, default in groups.items():
            node = composed.pop(group, None) or {}
            if not isinstance(node, dict) or (group in picked and "kind" in node):
                fix = f"In a preset, choose a {group} under defaults: - override /{group}: NAME"
                is_own = isinstance(node, dict) and is_users(node)
                raise ConfigError(f"A file sets {group}.kind. {KIND_IS_TAKEN}" if is_own else fix)
            editor.set((group,), node.pop("kind", picked.get(group, default)))
            chosen, defaults_of_task = editor.config[group], tasks_own.get(group) or {}
            offered = [
                k for k, v in node.items() if k not in chosen and defaults_of_task.get(k) == v
            ]
            for key, value in node.items():
                try:
                    editor.set((group, str(key)), value, add=True)
                except UnknownKey as error:
                    # A task's or a preset's key was meant for its own choice, which was replaced.
                    replaced = group in typed or key in defaults_of_task
                    if not (error.fits_another_choice and replaced):
                        raise
            if offered and is_users(chosen):
                chosen[OFFERED] = offered
        for key, value in composed.items():
            editor.set((str(key),), value, add=True)
        return editor.config


def for_one_run(overrides: Sequence[Override]) -> list[Override]:
    """The overrides without Hydra's own. One that only a sweep takes is refused."""
    for override in overrides:
        if override.path[0] in SWEEP_SECTIONS:
            raise ConfigError(f"{override.key} only applies to a sweep. Add -m, or remove it.")
    return [override for override in overrides if not override.is_hydras]


def edited(config: Config, overrides: Sequence[Override]) -> Config:
    """A checked copy of a stored config, with overrides applied."""
    editor = Editor(copy.deepcopy(config), Catalog())
    editor.apply(overrides)
    return checked(editor.config, resolve=any("${" in item.text for item in overrides))


def with_sweep_settings(settings: Config, overrides: Sequence[Override]) -> Config:
    """A checked copy of the `search` and `sweep` sections, with their overrides applied."""
    editor = Editor(copy.deepcopy(settings), Catalog())
    interpolation.reopen(editor.config)
    editor.apply(override for override in overrides if override.path[0] in SWEEP_SECTIONS)
    interpolation.resolve(editor.config)
    check_types(editor.config)
    return editor.config


def checked(config: Config, *, resolve: bool = True, hydra: DictConfig | None = None) -> Config:
    """The config itself, once it is resolved, in its standard form and free of conflicts."""
    if resolve:
        interpolation.resolve(config, hydra)
    check_types(config)
    refuse_impossible(config)
    return config


def quoted(text: str) -> str:
    """Text as a quoted value in Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()
