"""Applies every rule to every role, and keeps causes rather than their symptoms."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from runner.analysis.diagnose import adversaries, advice, layers, learning, norms, skips
from runner.analysis.diagnose.divergence import divergence
from runner.analysis.diagnose.finding import Finding
from runner.analysis.diagnose.history import History, RoleHistory
from runner.runs.run import Run

# Causes come before what they can cause, and findings are shown in this order.
_RULES = (
    divergence,
    skips.loss_scale,
    skips.non_finite,
    skips.vetoes,
    norms.clipping,
    adversaries.discriminator_won,
    adversaries.collapse,
    layers.gradient_flow,
    layers.update_size,
    norms.spikes,
    learning.validation_outliers,
    learning.overfitting,
    learning.no_learning,
)
# A fork's first steps are its origin's. The other rules judge its settings, and so skip those.
_OVER_ALL_STEPS = (divergence, learning.overfitting, learning.no_learning)
# What can end a run as `diverged`.
_FATAL = ("divergence", "loss_scale", "skipped_steps")
# A warning of the first kind accounts for these, whose own advice would mislead.
_EXPLAINS = {
    "clip_always": {"updates_too_small"},
    "vanishing_gradients": {"updates_too_small"},
    "dead_layers": {"updates_too_small"},
    "discriminator_won": {"updates_too_small"},
    "validation_outliers": {"overfitting", "no_learning"},
}


@dataclass(frozen=True)
class Diagnosis:
    """`findings` has the warnings first. The first of those is the main one."""

    history: History
    findings: list[Finding]
    distributions: dict[str, norms.Distribution]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "warning"]

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.history.summary["status"],
            "steps": self.history.last_step,
            "findings": [finding.to_json() for finding in self.findings],
            "norms": {name: one.to_json() for name, one in self.distributions.items()},
        }


def examine(run: Run) -> Diagnosis:
    history = History(run)
    with np.errstate(all="ignore"):
        findings = [one for role in history.roles for one in _of_role(history, role)]
        spreads = {
            f"grad/norm{role.suffix}": norms.Distribution.of(role.after(history.forked_at) or role)
            for role in history.roles
        }
    diverged = history.summary["status"] == "diverged"
    if diverged and not any(one.severity == "warning" and one.kind in _FATAL for one in findings):
        findings.append(_unexplained(history))
    findings.sort(key=_rank)
    return Diagnosis(history, findings, {name: one for name, one in spreads.items() if one})


def _rank(finding: Finding) -> tuple[bool, float, bool]:
    """One role's ruin spreads to those that read its outputs, so the earliest comes first."""
    began = (finding.step or 0) if finding.kind == "divergence" else np.inf
    return finding.severity != "warning", began, finding.kind not in _FATAL


def _of_role(history: History, role: RoleHistory) -> list[Finding]:
    found: list[Finding] = []
    if not (own := role.after(history.forked_at)):
        return found
    each = (rule(history, role if rule in _OVER_ALL_STEPS else own) for rule in _RULES)
    for finding in itertools.chain.from_iterable(each):
        causes = [one for one in found if one.severity == "warning"]
        if any(finding.kind in _EXPLAINS.get(cause.kind, ()) for cause in causes):
            continue
        if finding.kind == "no_learning":
            finding = _with_cause(finding, causes)
        fixes = advice.usable(history, finding.advice)
        found.append(replace(finding, advice=fixes, role=role.name if role.suffix else None))
        if finding.kind == "divergence":  # All else that is odd follows from it.
            break
    return found


def _with_cause(finding: Finding, causes: list[Finding]) -> Finding:
    if causes:
        message = f"{finding.message} The warning above is the likely cause."
        return replace(finding, message=message, advice=causes[0].advice)
    if not finding.advice:
        message = f"{finding.message} Check that the inputs can predict the targets at all."
        return replace(finding, message=message)
    return finding


def _unexplained(history: History) -> Finding:
    """The loop found the state ruined, although the trace shows nothing amiss."""
    step = history.summary["step"] or history.last_step
    message = f"The run diverged by step {step:,}: {history.summary.get('reason')}."
    fixes = [fix for role in history.roles for fix in advice.much_lower_rate(role)]
    return Finding(
        "divergence", "warning", step, message, advice.usable(history, fixes), dissect=True
    )
