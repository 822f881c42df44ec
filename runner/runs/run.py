"""One run's folder."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from runner.config import flatten, key_of
from runner.errors import ConfigError, listed
from runner.redaction import redact
from runner.store.folder import Folder
from runner.terminal import short_path

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from runner.store.checkpoints import Checkpoint, Checkpoints
    from runner.store.table import Table


class Run(Folder):
    """`dir`, `summary` and `trace()` are public. NumPy and Arrow load only when they are needed."""

    record_file = "summary.json"

    def trace(self) -> pd.DataFrame:
        """One row for every step."""
        import pandas as pd

        rows = self.trace_rows()
        return (
            pd.DataFrame({"step": pd.Series(dtype="int64")}) if rows is None else rows.to_pandas()
        )

    def trace_rows(self) -> pa.Table | None:
        """A finished run must have a row for each of its steps."""
        summary, table = self.summary, self.table("trace")
        if summary["status"] == "finished" and table.saved_rows() < summary["step"]:
            table.check(summary["step"])
        return table.read()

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

    def table(self, name: str) -> Table:
        from runner.store.table import Table

        return Table(self.dir / name)

    @property
    def checkpoints(self) -> Checkpoints:
        from runner.store.checkpoints import Checkpoints

        return Checkpoints(self.dir / "checkpoints")

    def checkpoint(self, which: str | int) -> Checkpoint:
        """`best`, `last` or a step, and never an earlier one in place of one that is lost."""
        summary = self.summary  # First, since a checkpoint is on disk before a summary names it.
        last = summary["step"] if summary["status"] == "finished" else 0
        steps = {"last": last, "best": summary["best"]["step"] if summary["best"] else last}
        found, wanted = self.checkpoints.select(which), steps.get(str(which), 0)
        if found.step < wanted:
            raise ConfigError(
                f"The {which} checkpoint, {self.checkpoints.file(wanted)}, is missing or damaged. "
                f"Restore it from a copy, or choose an earlier one, such as {found.step}."
            )
        return found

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
