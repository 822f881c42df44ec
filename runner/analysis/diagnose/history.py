"""What a run recorded, as NumPy arrays and role by role."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from runner.analysis.curves import Curve, read_curves
from runner.config import for_role, is_alone, is_unused, minimises
from runner.runs.run import Run
from runner.store.files import read_json
from runner.training.divergence import lasting_updates
from runner.training.series import learning_norm

# Their gradients and updates are on another scale than those of the matrices beside them.
_VECTORS = ("bias", "beta", "gamma", "log_std")


class Layers(NamedTuple):
    """A row for each weight matrix, from the input on, and a column for each log window."""

    paths: list[str]
    step: np.ndarray
    grad_norm: np.ndarray
    update_ratio: np.ndarray


class History:
    """One reading of a run's folder, which may be growing meanwhile."""

    def __init__(self, run: Run) -> None:
        self.run, self.summary, self.config = run, run.summary, run.config
        self.curves, self.trace = read_curves(run), run.whole_trace().arrays()
        self.last_step = int(self.trace["step"][-1]) if self.trace else 0
        # The steps up to here were made under the settings of the run that it was forked from.
        self.forked_at = int((self.summary.get("fork") or {}).get("step", 0))
        self.rescues = self.summary.get("rescues", [])
        counts = [name for name in self.trace if name.startswith("grad/updates")]
        suffixes = [name.removeprefix("grad/updates") for name in counts]
        roles = (RoleHistory(self, s) for s in suffixes if f"grad/norm{s}" in self.trace)
        self.roles = [role for role in roles if len(role.step)]
        self.alone = is_alone(self.config, len(suffixes))
        self.minimises = minimises(self.config, len(suffixes), "val/loss" in self.curves)

    def role(self, name: str) -> "RoleHistory | None":
        """The role of that name, if it made any update."""
        return next((role for role in self.roles if role.name == name), None)

    @functools.cached_property
    def class_counts(self) -> list[int]:
        """The training examples in each class, where there are classes."""
        file = self.run.dir / "data.json"
        return (read_json(file).get("class_counts") if file.exists() else None) or []


class RoleHistory:
    """The steps after `since` in which a role made a lasting update, named without `suffix`."""

    def __init__(self, history: History, suffix: str, since: int = 0) -> None:
        self.suffix, self.name = suffix, suffix[1:] or next(iter(history.config["roles"]), None)
        self.config = for_role(history.config, self.name or "")
        # What starts the keys that change this role alone.
        self.prefix = f"roles.{self.name}." if self.name else ""
        # TRPO's actor has no optimizer, and the size of its gradient is ignored.
        self.sizes_own_steps = is_unused(self.config, f"{self.prefix}optimizer")

        own = lasting_updates(history.trace, suffix, history.rescues)
        self.learning_norm = learning_norm(own["train/loss"], own["grad/norm"])
        first = np.searchsorted(own["step"], since, "right")
        self.trace = trace = {name: values[first:] for name, values in own.items()}
        self.step, self.loss, self.norm = trace["step"], trace["train/loss"], trace["grad/norm"]
        self.finite = np.isfinite(self.loss) & np.isfinite(self.norm)
        self.applied = trace["grad/updates"] - trace["grad/skipped"]
        # Whether each step had a loss scale.
        self.scaled = np.isfinite(trace.get("loss_scale", np.full(len(self.step), np.nan)))
        self.layers = self._layers(history.curves)

        optimizer, callbacks = self.config["optimizer"], self.config.get("fit", {}).get("callbacks")
        # A program's own schedule would be lost to an override of the rate, or would undo it.
        self.schedules_itself = "own_schedule" in optimizer or any(
            text.startswith("LearningRateScheduler") for text in callbacks or ()
        )
        self.clips_itself = any(map(optimizer.get, ("clipnorm", "global_clipnorm", "clipvalue")))

        transforms, clip = self.config["transforms"].items(), self.config["clip"]
        self.clips = {f"transforms.{name}": node for name, node in transforms if node.get("_clip_")}
        self.clips |= {"clip": clip} if clip["_target_"] else {}
        # The thresholds that are limits on `grad/norm` itself, by their clip's key.
        self.norm_limits = {
            key: node["threshold"]
            for key, node in self.clips.items()
            if node["kind"] == "global_norm" and not (node["match"] or node["exclude"])
        }
        self.threshold: float | None = min(self.norm_limits.values(), default=None)

    def _layers(self, curves: Mapping[str, Curve]) -> Layers:
        ending = f"/update_ratio{self.suffix}"
        stems = [
            n.removesuffix(ending) for n in curves if n.startswith("layer/") and n.endswith(ending)
        ]
        stems = [stem for stem in stems if not stem.endswith(_VECTORS)] or stems
        pairs = {s: (curves[f"{s}/grad_norm{self.suffix}"], curves[s + ending]) for s in stems}
        if not pairs:
            return Layers([], np.zeros(0, int), *np.zeros((2, 0, 0)))
        # A growing table may end within a step, and a fork may freeze a layer or thaw one. In a
        # step that applied no update, the values are stale or zero.
        logged = pairs[stems[-1]][1].step
        steps, _, places = np.intersect1d(logged, self.step, True, return_indices=True)
        pairs = {s: two for s, two in pairs.items() if np.isin(steps, two[1].step).all()}
        grads, ratios = (
            np.array([curve.value[np.searchsorted(curve.step, steps)] for curve in each])
            for each in zip(*pairs.values(), strict=True)
        )
        applied, paths = self.applied[places], [stem.removeprefix("layer/") for stem in pairs]
        kept = (applied > 0) & np.isfinite(grads + ratios).all(axis=0)
        return Layers(paths, steps[kept], grads[:, kept], ratios[:, kept] / applied[kept])
