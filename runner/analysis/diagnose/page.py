"""The page of a diagnosis: the findings, and for each role the figures that they rest on."""

import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np

from runner.analysis.cells import heat_map, histogram
from runner.analysis.charts import Chart, Events, Series, chart
from runner.analysis.diagnose import report
from runner.analysis.diagnose.examine import Diagnosis
from runner.analysis.diagnose.finding import Finding, figure, share
from runner.analysis.diagnose.history import History, RoleHistory
from runner.analysis.diagnose.series import block_medians
from runner.analysis.page import render

_HEADROOM = 1e3  # Over the values before a divergence, beyond which a chart is cut off.


def html(diagnosis: Diagnosis, dissection: str = "") -> str:
    history = diagnosis.history
    scores = [name for name in history.curves if name.startswith("val/")]
    with np.errstate(all="ignore"):
        return render(
            "diagnose.html",
            title=history.summary.get("name") or history.run.dir.name,
            standing=report.standing(diagnosis).capitalize(),
            overrides=shlex.join(history.summary["overrides"]),
            verdict="" if diagnosis.warnings else report.verdict(diagnosis),
            clear=bool(history.roles),
            findings=[
                (one, report.heading(one), _commands(history, one)) for one in diagnosis.findings
            ],
            dissection=dissection,
            roles=[_role(diagnosis, role) for role in history.roles],
            scores=[
                _score_chart(diagnosis, name)
                for name in scores
                if name != "val/loss" or not history.minimises
            ],
            figure=figure,
            share=share,
        )


def _score_chart(diagnosis: Diagnosis, name: str) -> Chart:
    steps, values = diagnosis.history.curves[name]
    began = next((one.step for one in diagnosis.findings if one.kind == "divergence"), None)
    limit = 10 * np.abs(values[steps < (began or 0)]).max(initial=0)
    caption = ""
    if limit > 0 and (np.abs(values) > limit).any():
        values, caption = values.clip(-limit, limit), f"Cut off at ±{figure(limit)}."
    return chart(name, [Series(name, steps, values)], caption=caption)


def _commands(history: History, finding: Finding) -> list[tuple[str, str]]:
    rows = report.commands(history.run, finding) if finding.severity == "warning" else []
    labelled = [(comment.removeprefix("# ").capitalize(), line) for line, comment in rows]
    return labelled or ([("Try", shlex.join(finding.advice))] if finding.advice else [])


def _role(diagnosis: Diagnosis, role: RoleHistory) -> dict[str, Any]:
    own = [one for one in diagnosis.findings if one.role in (None, role.name)]
    return {
        "name": role.name if role.suffix else None,
        "charts": list(_main_charts(diagnosis.history, role, own)),
        "spread": diagnosis.distributions.get(f"grad/norm{role.suffix}"),
        "extras": list(_other_charts(role)),
    }


def _main_charts(history: History, role: RoleHistory, findings: list[Finding]) -> Iterator[Chart]:
    main = next((one for one in findings if one.step and one.severity == "warning"), None)
    events = [Events("skipped", role.step[role.trace["grad/skipped"] > 0], "c4")]
    if main and main.step:
        events.append(Events(main.kind.replace("_", " "), [main.step], "c3", tall=True))
    sound = role.step < (main.step if main and main.kind == "divergence" and main.step else 0)

    def ceiling(values: np.ndarray) -> float:
        before = values[sound & np.isfinite(values)]
        return _HEADROOM * float(np.median(np.abs(before))) or np.inf if len(before) else np.inf

    losses = _steps_and_median(role.step, role.loss)
    if history.minimises and "val/loss" in history.curves:
        losses.append(Series("val/loss", *history.curves["val/loss"], "c1"))
    norms = _steps_and_median(role.step, role.norm)
    limit = [role.threshold] if role.threshold else []
    if limit:
        norms.append(Series("threshold", role.step[[0, -1]], limit * 2, "c1 limit"))
    for name, caption, series, values in (
        ("train/loss", "", losses, role.loss),
        ("grad/norm", "Before clipping.", norms, role.norm),
    ):
        yield chart(
            name + role.suffix,
            series,
            caption=caption,
            log_y=True,
            events=events,
            ceiling=ceiling(values),
            legend=True,
        )
    if len(finite := role.norm[np.isfinite(role.norm)]):
        top = ceiling(role.norm)
        cut = " The last bar holds all above it." if finite.max() > top else ""
        yield histogram(
            "Distribution of the norm",
            np.minimum(finite, top),
            caption=f"The share of the steps.{cut}",
            x_label=f"grad/norm{role.suffix}",
            events=[Events("threshold", limit, "c1 limit", tall=True)],
        )
    if len(role.layers.step):
        layers = role.layers
        names = [path.removesuffix("/kernel") for path in layers.paths]
        for title, caption, values in (
            ("Gradient norm by layer", "From the input down.", layers.grad_norm),
            (
                "Update size by layer",
                "‖Δw‖ / ‖w‖, where about 0.001 is usual.",
                layers.update_ratio,
            ),
        ):
            yield heat_map(title, names, layers.step, values, caption=caption)


def _other_charts(role: RoleHistory) -> Iterator[Chart]:
    """Figures that are worth a chart only if they changed."""
    for name in ("lr", "loss_scale"):
        values = role.trace.get(name, np.zeros(1))
        if np.fmin.reduce(values) < (1 - 1e-5) * np.fmax.reduce(values):
            series = [Series(name, role.step, values)]
            yield chart(name + role.suffix, series, log_y=name == "loss_scale")
    if role.name == "discriminator" and "train/accuracy" in role.trace:
        series = _steps_and_median(role.step, role.trace["train/accuracy"])
        yield chart(f"train/accuracy{role.suffix}", series, caption="0.5 is a draw.", legend=True)


def _steps_and_median(steps: np.ndarray, values: np.ndarray) -> list[Series]:
    finite = np.isfinite(values)
    if (size := int(finite.sum()) // 60) < 3:
        return [Series("each step", steps, values)]
    middles, medians = (block_medians(each[finite], size) for each in (steps, values))
    return [Series("each step", steps, values, "faint"), Series("median", middles, medians)]
