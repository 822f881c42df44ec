"""The page of a diagnosis: the findings, and for each role the metrics that they rest on."""

import shlex
from collections.abc import Iterator

import numpy as np

from runner.analysis.charts import Chart, Series, heat_map, histogram, line_chart
from runner.analysis.diagnose import report
from runner.analysis.diagnose.examine import Diagnosis
from runner.analysis.diagnose.history import RoleHistory
from runner.analysis.page import render
from runner.training.series import block_medians

_HEADROOM = 1e3  # Over the values before a divergence, beyond which a chart is cut off.


def html(diagnosis: Diagnosis, step_report: str = "") -> str:
    """The whole page, with the text of `--step` if there is any."""
    history, scores = diagnosis.history, []
    with np.errstate(all="ignore"):
        for name, (steps, values) in history.curves.items():
            if name.startswith("val/") and not (name == "val/loss" and history.minimises):
                limit = _limit(diagnosis, steps, values, headroom=10)
                scores.append(line_chart(name, [Series(name, steps, values)], limit=limit))
        return render(
            "diagnose.html",
            title=history.summary.get("name") or history.run.dir.name,
            diagnosis=diagnosis,
            step_report=step_report,
            roles=[(role, list(_role_charts(diagnosis, role))) for role in history.roles],
            scores=scores,
            report=report,
            as_typed=shlex.join,
        )


def _role_charts(diagnosis: Diagnosis, role: RoleHistory) -> Iterator[Chart]:
    history, steps, suffix = diagnosis.history, role.step, role.suffix
    marks = [Series("skipped", steps[role.trace["grad/skipped"] > 0], style="c4", kind="ticks")]
    dated = (one for one in diagnosis.warnings if one.step and one.role in (None, role.name))
    if main := next(dated, None):
        marks.append(Series(report.heading(main), [main.step or 0], style="c3", kind="rules"))

    if undone := [rescue["step"] for rescue in history.rescues]:
        marks.append(Series("rescue", undone, style="c2", kind="rules"))

    losses, norms = _with_median(steps, role.loss) + marks, _with_median(steps, role.norm) + marks
    if history.minimises and "val/loss" in history.curves:
        losses.append(Series("val/loss", *history.curves["val/loss"], "c1"))
    threshold, top = [role.threshold] if role.threshold else [], _limit(diagnosis, steps, role.norm)
    if threshold:
        norms.append(Series("threshold", steps[[0, -1]], threshold * 2, "c1 limit"))
    yield line_chart(
        f"train/loss{suffix}", losses, log_y=True, limit=_limit(diagnosis, steps, role.loss)
    )
    yield line_chart(f"grad/norm{suffix}", norms, caption="Before clipping.", log_y=True, limit=top)
    if len(finite := role.norm[np.isfinite(role.norm)]):
        rule = Series("threshold", threshold, style="c1 limit", kind="rules")
        caption = "The share of steps." + " The last bar holds all above it." * bool(
            finite.max() > top
        )
        yield histogram(
            "Distribution of the norm", finite.clip(max=top), rule, caption, "grad/norm"
        )

    paths, logged, grad_norms, ratios = role.layers
    if len(logged):
        names = [path.removesuffix("/kernel") for path in paths]
        yield heat_map("Gradient norm by layer", names, logged, grad_norms, "From the input down.")
        yield heat_map("Update size by layer", names, logged, ratios, "‖Δw‖ / ‖w‖, usually 0.001.")
    for name in ("lr", "loss_scale"):  # These are worth a chart only if they changed.
        values = role.trace.get(name, np.zeros(1))
        if np.fmin.reduce(values) < (1 - 1e-5) * np.fmax.reduce(values):
            yield line_chart(name + suffix, [Series(name, steps, values)], log_y=name != "lr")
    if role.name == "discriminator" and "train/accuracy" in role.trace:
        series = _with_median(steps, role.trace["train/accuracy"])
        yield line_chart(f"train/accuracy{suffix}", series, caption="0.5 is a draw.")


def _limit(
    diagnosis: Diagnosis, steps: np.ndarray, values: np.ndarray, headroom: float = _HEADROOM
) -> float:
    """Where to cut a chart off, so that a divergence doesn't flatten what came before it."""
    began = next((one.step for one in diagnosis.findings if one.kind == "divergence"), None)
    before = np.abs(values[(steps < (began or 0)) & np.isfinite(values)])
    return float(f"{headroom * np.median(before):.1g}") or np.inf if len(before) else np.inf


def _with_median(steps: np.ndarray, values: np.ndarray) -> list[Series]:
    finite = np.isfinite(values)
    if (size := int(finite.sum()) // 60) < 3:
        return [Series("each step", steps, values)]
    middles, medians = (block_medians(each[finite], size) for each in (steps, values))
    return [Series("each step", steps, values, "faint"), Series("median", middles, medians)]
