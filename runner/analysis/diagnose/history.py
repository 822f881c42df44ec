"""What a run recorded, as NumPy arrays and role by role."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from runner.config import Config, for_role, is_unused, is_users
from runner.runs.run import Run
from runner.store.files import read_json

# Their gradients and updates are on another scale than those of the matrices beside them.
_VECTORS = ("bias", "beta", "gamma", "log_std")


class Curve(NamedTuple):
    step: np.ndarray
    value: np.ndarray


@dataclass(frozen=True)
class Layers:
    """A row for each weight matrix, from the input on, and a column for each log window."""

    paths: list[str]
    step: np.ndarray
    grad_norm: np.ndarray
    update_ratio: np.ndarray


@dataclass(frozen=True)
class RoleHistory:
    """`trace` has only the steps in which the role made an update, under names without `suffix`."""

    name: str | None
    suffix: str
    config: Config
    trace: dict[str, np.ndarray]
    layers: Layers

    @property
    def prefix(self) -> str:
        """What starts the keys that change this role alone."""
        return f"roles.{self.name}." if self.name else ""

    @property
    def sizes_own_steps(self) -> bool:
        """As TRPO's actor does. It has no optimizer, and the size of its gradient is ignored."""
        return is_unused(self.config, f"{self.prefix}optimizer")

    @property
    def step(self) -> np.ndarray:
        return self.trace["step"]

    @property
    def loss(self) -> np.ndarray:
        return self.trace["train/loss"]

    @property
    def norm(self) -> np.ndarray:
        return self.trace["grad/norm"]

    @cached_property
    def finite(self) -> np.ndarray:
        return np.isfinite(self.loss) & np.isfinite(self.norm)

    @property
    def clips(self) -> dict[str, Config]:
        """The clips in the role's chain, by key."""
        transforms = self.config["transforms"].items()
        found = {f"transforms.{name}": node for name, node in transforms if node.get("_clip_")}
        return found | ({"clip": self.config["clip"]} if self.config["clip"]["_target_"] else {})

    @property
    def threshold(self) -> float | None:
        """The threshold, where there is one and it is a limit on `grad/norm`."""
        limits = [
            node["threshold"]
            for node in self.clips.values()
            if node["kind"] == "global_norm" and not (node["match"] or node["exclude"])
        ]
        return min(limits, default=None)

    @property
    def scaled(self) -> np.ndarray:
        """Whether each step had a loss scale."""
        return np.isfinite(self.trace.get("loss_scale", np.full(len(self.step), np.nan)))

    def after(self, step: int) -> RoleHistory | None:
        first = int(np.searchsorted(self.step, step, side="right"))
        if first == len(self.step):
            return None
        old, kept = self.layers, self.layers.step > step
        figures = (each[:, kept] for each in (old.grad_norm, old.update_ratio))
        trace = {name: values[first:] for name, values in self.trace.items()}
        return replace(self, trace=trace, layers=Layers(old.paths, old.step[kept], *figures))


class History:
    """One reading of a run's folder, which may be growing meanwhile."""

    def __init__(self, run: Run) -> None:
        self.run, self.summary, self.config = run, run.summary, run.config
        self.curves = _curves(run.table("metrics").read())
        table = run.trace_rows()
        trace = {name: _array(table[name]) for name in table.column_names} if table else {}
        self.last_step = int(trace["step"][-1]) if trace else 0
        # The steps up to here were made under the settings of the run that it was forked from.
        self.forked_at = int((self.summary.get("fork") or {}).get("step", 0))
        counts = [name for name in trace if name.startswith("grad/updates")]
        suffixes = [name.removeprefix("grad/updates") for name in counts]
        self._role_count = len(suffixes)
        self.roles = [
            self._role(trace, suffix)
            for suffix in suffixes
            if f"grad/norm{suffix}" in trace and trace[f"grad/updates{suffix}"].any()
        ]

    @property
    def minimises(self) -> bool:
        """Whether the loss should fall. An agent's or an adversary's target moves as it learns."""
        task = self.config["task"]
        known = not is_users(task) or "val/loss" in self.curves
        return self._role_count == 1 and "env" not in task and known

    @property
    def chance(self) -> float | None:
        """The accuracy of always naming the commonest class, where there are classes."""
        file = self.run.dir / "data.json"
        counts = read_json(file).get("class_counts") if file.exists() else None
        return max(counts) / sum(counts) if counts else None

    def _role(self, trace: dict[str, np.ndarray], suffix: str) -> RoleHistory:
        name = suffix[1:] or next(iter(self.config["roles"]), None)
        active = trace[f"grad/updates{suffix}"] > 0
        rows = slice(None) if active.all() else active
        own = {
            column.removesuffix(suffix): values[rows]
            for column, values in trace.items()
            if column.endswith(suffix) or column == "step"
        }
        return RoleHistory(
            name, suffix, for_role(self.config, name or ""), own, self._layers(own, suffix)
        )

    def _layers(self, trace: dict[str, np.ndarray], suffix: str) -> Layers:
        ending = f"/grad_norm{suffix}"
        paths = [
            name.removeprefix("layer/").removesuffix(ending)
            for name in self.curves
            if name.startswith("layer/") and name.endswith(ending)
        ]
        paths = [path for path in paths if not path.endswith(_VECTORS)] or paths
        pairs = {
            path: (self.curves[f"layer/{path}{ending}"], self.curves[ratio])
            for path in paths
            if (ratio := f"layer/{path}/update_ratio{suffix}") in self.curves
        }
        if not pairs:
            return Layers([], np.zeros(0, int), *np.zeros((2, 0, 0)))
        # A growing table may end within a step, and a fork may freeze a layer or thaw one.
        last_grads, last_ratios = [*pairs.values()][-1]
        steps = np.intersect1d(last_grads.step, last_ratios.step)
        paths = [p for p in pairs if all(np.isin(steps, curve.step).all() for curve in pairs[p])]
        # In a step that applied no update, the figures are stale or zero.
        applied = trace["grad/updates"] - trace["grad/skipped"]
        place = np.searchsorted(trace["step"], steps).clip(max=len(applied) - 1)
        kept = (trace["step"][place] == steps) & (applied[place] > 0)
        grads, ratios = (
            np.array([curve.value[np.searchsorted(curve.step, steps)] for curve in curves])
            for curves in zip(*(pairs[path] for path in paths), strict=True)
        )
        kept &= np.isfinite(grads + ratios).all(axis=0)
        return Layers(paths, steps[kept], grads[:, kept], ratios[:, kept] / applied[place][kept])


def _curves(table: pa.Table | None) -> dict[str, Curve]:
    if not table:
        return {}
    names = table["name"].combine_chunks().dictionary_encode()
    codes, step, value = (
        np.from_dlpack(names.indices),
        _array(table["step"]),
        _array(table["value"]),
    )
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {
        name: Curve(step[rows], value[rows])
        for name, rows in zip(names.dictionary.to_pylist(), groups, strict=True)
    }


def _array(column: pa.ChunkedArray) -> np.ndarray:
    """Through DLPack, because Arrow's own conversion imports pandas."""
    if column.null_count:  # A fork may have a figure that its origin lacks.
        column = column.fill_null(np.nan)
    values = np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks if len(chunk)])
    return values.astype(np.float64) if values.dtype.kind == "f" else values
