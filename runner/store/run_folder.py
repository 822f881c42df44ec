"""What training writes of a run: its summary, its tables and its checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.errors import ConfigError
from runner.store.files import PARTIAL
from runner.store.folder import Folder

if TYPE_CHECKING:
    import pandas as pd

    from runner.store.checkpoints import Checkpoint, Checkpoints
    from runner.store.table import ParquetLog


class RunFolder(Folder):
    """A run's folder, with or without a config. NumPy and Arrow load only when they are needed."""

    record_file = "summary.json"
    _rows_checked: Mapping[str, int] = {}  # So that a loop of fits doesn't read them all each time.

    @property
    def summary(self) -> dict[str, Any]:
        """The run's status and scores. `metrics` has the last step's, and `best` the best's."""
        summary = super().summary
        best, metrics = summary.get("best"), summary.get("metrics") or {}
        tested = {name: value for name, value in metrics.items() if name.startswith("test/")}
        # Format 1 tested the best checkpoint alone, and put those scores among the last ones.
        if best and not tested.keys() <= best["metrics"].keys():
            best["metrics"] |= tested
            if best["step"] != summary["step"]:
                summary["metrics"] = {k: v for k, v in metrics.items() if k not in tested}
        return summary

    def trace(self) -> pd.DataFrame:
        """Return one row for every step."""
        import pandas as pd

        rows = self.whole_trace().read()
        return rows.to_pandas() if rows else pd.DataFrame({"step": pd.Series(dtype="int64")})

    def whole_trace(self) -> ParquetLog:
        """Return the trace's table. A finished run must have a row for each step."""
        summary, table = self.summary, self.table("trace")
        if summary["status"] == "finished" and table.saved_rows() < summary["step"]:
            table.check(summary["step"])
        return table

    def table(self, name: str) -> ParquetLog:
        """Return the table `trace`, `metrics` or `histograms`."""
        from runner.store.table import ParquetLog

        return ParquetLog(self.dir / name)

    @property
    def checkpoints(self) -> Checkpoints:
        """The run's checkpoint files."""
        from runner.store.checkpoints import Checkpoints

        return Checkpoints(self.dir / "checkpoints")

    def leftovers(self) -> list[Path]:
        """Return the files that a killed process had half written."""
        starts = ("trace/.", "metrics/.", "histograms/.", "checkpoints/.", ".frozen.")
        return [file for start in starts for file in self.dir.glob(f"{start}*{PARTIAL}")]

    def checkpoint(self, which: str | int) -> Checkpoint:
        """Return `best`, `last` or a step's, and never an earlier one in place of a lost one."""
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

    def checkpoint_to_resume(self) -> Checkpoint | None:
        """Return the newest whole checkpoint, once its rows are known to be there. None if new."""
        if checkpoint := self.checkpoints.to_resume():
            for name, rows in checkpoint.progress["rows"].items():
                self.table(name).check(rows, self._rows_checked.get(name, 0))
            self._rows_checked = checkpoint.progress["rows"]
        elif self.holds(self.dir) and self.summary["step"]:
            cause = "Its checkpoints folder is empty."
            try:
                for step in self.checkpoints.steps()[-1:]:
                    self.checkpoints.read(step)
            except ConfigError as error:  # It may be in the frozen weights, which all of them need.
                cause = str(error)
            raise ConfigError(
                f"{self.dir} has no whole checkpoint left to go on from. {cause} "
                "Restore it from a copy, or start a new run."
            )
        return checkpoint
