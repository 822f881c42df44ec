"""One run's folder."""

from __future__ import annotations

from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from runner.config import PROJECT, flatten, key_of, overridden
from runner.errors import ConfigError, listed
from runner.own_code import search_in
from runner.redaction import redact
from runner.store.files import read_json
from runner.store.folder import Folder
from runner.store.run_folder import RunFolder
from runner.terminal import short_path

if TYPE_CHECKING:
    from runner.store.checkpoints import Checkpoint

# In a script's folder: its runs before the last and, in a sweep, what it printed.
EARLIER, OUTPUT_FILE = "earlier", "output.txt"

ORIGIN_FILE = "origin.json"
# What every version has put in the summary of a run that has begun, and commands rely on.
_RECORDED = (
    *("name", "overrides", "data", "step", "steps", "seconds"),
    *("metric", "maximize", "metrics", "best", "weights_sha256"),
)


class Run(RunFolder):
    """A run that was made from a config. `dir`, `summary` and `trace()` are public."""

    @property
    def config(self) -> dict[str, Any]:
        """The run's config, upgraded to this version and with paths where its project is now."""
        from runner.config.stored import REQUIRED, opened

        file = self.dir / "config.yaml"
        try:
            loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
            config = dict(yaml.load(file.read_bytes(), loader))
            if lost := [section for section in REQUIRED if section not in config]:
                raise ValueError(f"it has no {listed(lost, 4)}")
            project = config.get(PROJECT) or self._recorded_project()
            return opened(config, Path(project), self.output_dir)
        except (OSError, yaml.YAMLError, TypeError, ValueError, AttributeError) as error:
            reason = " ".join(str(error).split())
            raise ConfigError(f"Can't read {file}: {reason}. Restore it from a copy.") from None

    @property
    def is_fit(self) -> bool:
        """Whether a call of `fit` made it, so that its model and data are a program's."""
        return bool(self.config["task"]["kind"] == "fit")

    @property
    def project_dir(self) -> Path:
        """Where the run's project is now. A copy of a project is its own."""
        return Path(self.config[PROJECT])

    def find_own_code(self) -> None:
        """Let `_target_`s name the modules of the run's project, or else of this folder."""
        search_in(self.project_dir, Path(self._recorded_project()), Path.cwd())

    def _recorded_project(self) -> str:
        """A job that failed before it began has recorded none."""
        return str(self._record().get("project_dir") or self.output_dir.parent)

    @property
    def sweep(self) -> Sweep | None:
        """The sweep that this run is a job of, if any."""
        return Sweep(self.dir.parent) if Sweep.holds(self.dir.parent) else None

    @property
    def holder(self) -> Run | None:
        """The last run of the script that made this one, if this is an earlier one."""
        top = self.dir.parent.parent
        return Run(top) if self.dir.parent.name == EARLIER and Run.holds(top) else None

    def checkpoint_to_resume(self) -> Checkpoint | None:
        """A key that the summary has lost is named now, and not once training is over."""
        if checkpoint := super().checkpoint_to_resume():
            itemgetter(*_RECORDED)(self.summary)
        return checkpoint

    def earlier(self) -> list[Run]:
        """The runs that this one's script made before it, in order."""
        paths = sorted(self.dir.glob(f"{EARLIER}/[0-9]*"), key=lambda p: (len(p.name), p.name))
        return [Run(path) for path in paths if Run.holds(path)]

    def arguments(self) -> list[str]:
        """What follows `runner train` to make this run anew, and so without its name.

        For a fork, that is a run which has the fork's settings from its first step.
        """
        from runner.config.older import older_overrides

        own = self._own_arguments()
        if not (fork := (config := self.config).get("fork")):
            return [*own, *older_overrides(config, own)]
        typed, keys = {key_of(text) for text in own}, flatten(config)

        def still_exists(key: str) -> bool:
            return key in keys or not any(key.startswith(f"{choice}.") for choice in typed)

        both = overridden((text for text in fork["_arguments_"] if still_exists(key_of(text))), own)
        return [*both, *older_overrides(config, both)]

    def command(self) -> list[str]:
        """What follows `runner` to repeat this run."""
        fork = self.config.get("fork")
        return [*command_words(fork), *(self._own_arguments() if fork else self.arguments())]

    @property
    def has_command(self) -> bool:
        """Whether `command` means anything. It doesn't for a program that called `runner.fit`."""
        return not self.is_fit or bool(self.config["script"])

    def _own_arguments(self) -> list[str]:
        summary = self.summary
        flags = (self.sweep.summary if self.sweep else summary).get("flags", [])
        overrides = [text for text in summary["overrides"] if not text.startswith("name=")]
        from_files = flags or any(text.startswith("experiment=") for text in overrides)
        named = summary.get("name") or len(overrides) < len(summary["overrides"])
        return [*flags, *overrides, *(["name=null"] if named and from_files else [])]

    @property
    def output_dir(self) -> Path:
        """The folder that now holds the run, or its sweep."""
        top = self.holder or self
        return (top.sweep or top).dir.parent


class Sweep(Folder):
    """A folder that holds a run folder for each job."""

    record_file = "sweep.json"

    @property
    def project_dir(self) -> Path:
        """Where the sweep's project is now. A copy of a project is its own."""
        if job := next(self.dir.glob("jobs/[0-9]*.json"), None):
            return Path(self.open_config(read_json(job)["config"])[PROJECT])
        recorded = Path(self._record()["project_dir"])
        return recorded if recorded.is_dir() else Path.cwd()

    def open_config(self, stored: dict[str, Any]) -> dict[str, Any]:
        """A config that the sweep stored, for a job or as the base of its forks, ready to use."""
        from runner.config.stored import opened

        project = stored.get(PROJECT) or self._record().get("project_dir", self.dir.parents[1])
        return opened(stored, Path(project), self.dir.parent)

    def runs(self) -> list[Run]:
        """The jobs that have begun, in order."""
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
