"""One run's folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from runner.config import flatten, key_of
from runner.errors import ConfigError, listed
from runner.redaction import redact
from runner.store.folder import Folder
from runner.store.run_folder import RunFolder
from runner.terminal import short_path


class Run(RunFolder):
    """A run that was made from a config. `dir`, `summary` and `trace()` are public."""

    @property
    def config(self) -> dict[str, Any]:
        """The run's config, brought up to date if an earlier version stored it."""
        from runner.config.stored import REQUIRED, upgraded

        file = self.dir / "config.yaml"
        try:
            loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
            config = dict(yaml.load(file.read_bytes(), loader))
            if lost := [section for section in REQUIRED if section not in config]:
                raise ValueError(f"it has no {listed(lost, 4)}")
            return upgraded(config)
        except (OSError, yaml.YAMLError, TypeError, ValueError, AttributeError) as error:
            reason = " ".join(str(error).split())
            raise ConfigError(f"Can't read {file}: {reason}. Restore it from a copy.") from None

    @property
    def sweep(self) -> Sweep | None:
        return Sweep(self.dir.parent) if Sweep.holds(self.dir.parent) else None

    def arguments(self) -> list[str]:
        """What follows `runner train` to make this run anew, and so without its name.

        For a fork, that is a run which has the fork's settings from its first step.
        """
        own = self._own_arguments()
        if not (fork := (config := self.config).get("fork")):
            return own
        typed, keys = {key_of(text) for text in own}, flatten(config)
        typed |= {"train.epochs"} if "train.steps" in typed else set()

        def still_holds(key: str) -> bool:
            replaced = any(key.startswith(f"{choice}.") for choice in typed) and key not in keys
            return key not in typed and not replaced

        return [*(text for text in fork["_arguments_"] if still_holds(key_of(text))), *own]

    def command(self) -> list[str]:
        """What follows `runner` to repeat this run."""
        return [*command_words(self.config.get("fork")), *self._own_arguments()]

    def _own_arguments(self) -> list[str]:
        summary = self.summary
        flags = (self.sweep.summary if self.sweep else summary).get("flags", [])
        overrides = [text for text in summary["overrides"] if not text.startswith("name=")]
        from_files = flags or any(text.startswith("experiment=") for text in overrides)
        named = summary.get("name") or len(overrides) < len(summary["overrides"])
        return [*flags, *overrides, *(["name=null"] if named and from_files else [])]

    @property
    def output_dir(self) -> Path:
        """Where the folder is now, which after a move is not where its config says."""
        return (self.sweep or self).dir.parent


class Sweep(Folder):
    """A folder that holds a run folder for each job."""

    record_file = "sweep.json"

    def runs(self) -> list[Run]:
        return [Run(path) for path in sorted(self.dir.glob("[!.]*")) if Run.holds(path)]


def command_words(fork: dict[str, Any] | None) -> list[str]:
    """What stands between `runner` and the overrides, for a config with this section `fork`."""
    if not fork:
        return ["train"]
    return ["fork", short_path(Path(fork["_folder_"])), "--step", str(fork["step"])]


def to_yaml(config: dict[str, Any]) -> str:
    """A config as it is stored and shown: in its own order, and without secrets."""
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(redact(config), Dumper=dumper, sort_keys=False, allow_unicode=True)
