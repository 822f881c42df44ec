"""Applies every rule to every role, and keeps causes rather than their symptoms."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from runner.analysis.diagnose import advice, gan, instability, layers, learning, norms, rescues
from runner.analysis.diagnose.finding import Finding
from runner.analysis.diagnose.history import History, RoleHistory
from runner.config import is_unused
from runner.runs.run import Run

# Causes come before what they can cause, and findings are shown in this order.
_RULES = (
    instability.divergence,
    instability.loss_scale,
    instability.non_finite,
    instability.vetoes,
    norms.clipping,
    gan.discriminator_won,
    gan.mode_collapse,
    layers.dead_layers,
    layers.uneven_gradients,
    layers.update_size,
    norms.spikes,
    learning.validation_outliers,
    learning.no_learning,
    learning.overfitting,
)
# A fork's first steps are its origin's. The other rules judge its settings, and so skip those.
_OVER_ALL_STEPS = (instability.divergence, learning.overfitting, learning.no_learning)
# What can end a run as `diverged`.
_FATAL = {"divergence", "loss_scale", "skipped_steps"}
# A finding whose own advice would mislead after a warning of one of these kinds.
_CAUSES = {
    "updates_too_small": {"clip_always", "vanishing_gradients", "dead_layers", "discriminator_won"},
    "overfitting": {"validation_outliers"},
    "no_learning": {"validation_outliers"},
}


@dataclass(frozen=True)
class Diagnosis:
    """`findings` has the warnings first. The first of those is the main one."""

    history: History
    findings: list[Finding]
    distributions: dict[str, norms.Distribution]

    @property
    def warnings(self) -> list[Finding]:
        """The findings to act on."""
        return [finding for finding in self.findings if finding.serious]

    def to_json(self) -> dict[str, Any]:
        """As `--json` prints it."""
        return {
            "status": self.history.summary["status"],
            "steps": self.history.last_step,
            "findings": [finding.to_json() for finding in self.findings],
            "norms": self.distributions,
        }


def examine(run: Run) -> Diagnosis:
    """Diagnose a run from what it has recorded so far."""
    findings, distributions = [], {}
    with np.errstate(all="ignore"):
        history = History(run)
        for role in history.roles:
            own = (
                RoleHistory(history, role.suffix, history.forked_at) if history.forked_at else role
            )
            findings += _of_role(history, role, own) if len(own.step) else []
            if found := norms.distribution(own) or norms.distribution(role):
                distributions[f"grad/norm{role.suffix}"] = found
    fatal = any(finding.serious and finding.kind in _FATAL for finding in findings)
    if history.summary["status"] == "diverged" and not fatal:
        findings.append(_unexplained(history))
    findings += filter(None, [rescues.rescued(history)])
    findings = sorted([*findings, *learning.overlaps(history)], key=_rank)
    return Diagnosis(history, [_fitted(history, one) for one in findings], distributions)


def _fitted(history: History, finding: Finding) -> Finding:
    """Keep the advice that an override can follow. What only a program can becomes words."""
    config, message, usable = history.config, finding.message, []
    own_rates = [f"{r.prefix}optimizer.learning_rate" for r in history.roles if r.schedules_itself]
    for text in finding.advice:
        key, _, value = text.partition("=")
        if key in own_rates:
            message += f" The program has its own schedule: try a peak rate of {value} there."
        elif key == "precision" and "fit" in config and config["precision"]["kind"] == "float32":
            message += f" Try the policy {value} in the program."
        # The task refuses keys that it has no use for, such as the rate of TRPO's actor.
        elif not is_unused(config, key):
            usable.append(text)
    return replace(finding, message=message, advice=usable)


def _rank(finding: Finding) -> tuple[bool, float, bool]:
    """One role's ruin spreads to those that read its outputs, so the earliest comes first."""
    began = (finding.step or 0) if finding.kind == "divergence" else np.inf
    began = sys.maxsize if finding.kind == "rescued" else began
    return not finding.serious, began, finding.kind not in _FATAL


def _of_role(history: History, role: RoleHistory, since_fork: RoleHistory) -> list[Finding]:
    found: list[Finding] = []
    for rule in _RULES:
        finding = rule(history, role if rule in _OVER_ALL_STEPS else since_fork)
        causes = [one for one in found if one.serious]
        if not finding or any(cause.kind in _CAUSES.get(finding.kind, ()) for cause in causes):
            continue
        if finding.kind == "no_learning" and (causes or not finding.advice):
            why = "Check that the inputs can predict the targets at all."
            why = "The warning above is the likely cause." if causes else why
            fixes = causes[0].advice if causes else []
            finding = replace(finding, message=f"{finding.message} {why}", advice=fixes)
        found.append(replace(finding, role=role.name if role.suffix else None))
        if finding.kind == "divergence":  # All else that is odd follows from it.
            break
    return found


def _unexplained(history: History) -> Finding:
    """The trainer found the state ruined, although the trace shows nothing amiss."""
    step = history.summary["step"] or history.last_step
    message = f"The run diverged by step {step:,}: {history.summary.get('reason')}."
    fixes = [fix for role in history.roles for fix in advice.much_lower_rate(role)]
    return Finding("divergence", message, fixes, step, replay=True)
