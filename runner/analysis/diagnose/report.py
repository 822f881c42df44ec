"""A diagnosis in words, and the commands that follow from it."""

import json
import shlex
import textwrap
from pathlib import Path

from runner.analysis.diagnose.examine import Diagnosis
from runner.analysis.diagnose.finding import Finding
from runner.analysis.diagnose.norms import Distribution
from runner.analysis.wording import counted, percent
from runner.config import overridden
from runner.runs.run import Run
from runner.terminal import command, rounded, short_path, table

_WIDTH = 100


def text(diagnosis: Diagnosis) -> str:
    """The whole report."""
    run = diagnosis.history.run
    parts = [f"{short_path(run.dir)}: {status(diagnosis)}\n{verdict(diagnosis)}"]
    parts += [paragraph(finding) for finding in diagnosis.findings]
    parts += [_distribution(name, one) for name, one in diagnosis.distributions.items()]
    if diagnosis.warnings and (rows := commands(run, diagnosis.warnings[0])):
        parts.append(f"Next:\n{table(rows, '  ')}")
    return "\n\n".join(parts)


def status(diagnosis: Diagnosis) -> str:
    """How far the run has come, such as `killed at step 10 of 50`."""
    history = diagnosis.history
    state = "killed" if history.summary.get("killed") else history.summary["status"]
    planned = history.summary["steps"]
    of = f" of {planned:,}" if planned and planned != history.last_step else ""
    why = f"; not exact, as {reason}" if (reason := history.summary.get("exact_reason")) else ""
    return f"{state} at step {history.last_step:,}{of}{why}"


def verdict(diagnosis: Diagnosis) -> str:
    """The number of warnings or an all-clear, and what could not be checked."""
    history = diagnosis.history
    if diagnosis.warnings:
        said = f"{counted(len(diagnosis.warnings), 'warning')}."
    elif not history.roles:
        return "No update has been recorded, so there is nothing to diagnose."
    else:
        so_far = "" if history.summary["status"] == "finished" else " so far"
        said = f"All clear{so_far}: nothing in the gradients, the losses or the scores looks wrong."
    unchecked = []
    if not any(len(role.layers.step) for role in history.roles):
        unchecked.append("layers (none were logged)")
    if not history.minimises:
        unchecked.append("progress (this task's losses needn't fall)")
    elif history.summary["metric"] not in history.curves:
        unchecked.append("overfitting (no validation)")
    return f"{said} Not checked: {', '.join(unchecked)}." if unchecked else said


def heading(finding: Finding) -> str:
    """A finding's kind in words, with its role."""
    named = finding.role and finding.role not in finding.kind
    return finding.kind.replace("_", " ") + (f" ({finding.role})" if named else "")


def paragraph(finding: Finding) -> str:
    """A finding for the terminal."""
    lines = [f"{finding.severity}: {heading(finding)}"]
    lines += textwrap.wrap(
        finding.message, _WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )
    if finding.advice:
        lines.append(f"  Try: {shlex.join(finding.advice)}")
    return "\n".join(lines)


def commands(run: Run, finding: Finding) -> list[tuple[str, str]]:
    """Those that act on a finding, each with a comment."""
    folder, rows = short_path(run.dir), []
    if not run.has_command:
        kept = [text for text in run.summary["overrides"] if not text.startswith("name=")]
        typed = json.dumps(overridden(kept, finding.advice))
        rows += [(f"runner.fit(…, overrides={typed})", "# start anew")] * bool(finding.advice)
        script = command("train", "script=PROGRAM.py"), "# a run whose steps can be taken apart"
        return rows + [script] * finding.replay
    # A fork holds no state from before its own step. Its origin does.
    origin = run.config.get("fork") or {}
    first = (run.summary.get("fork") or {}).get("step", 0)
    inherited = bool(origin) and (finding.step or 0) <= first
    exact, start = run.summary.get("exact", True), max(finding.fork_from or 0, first)
    if not exact:  # Only its checkpoints can be gone back to.
        start = max((step for step in run.checkpoints.steps() if step <= start), default=first)
    if finding.replay and exact:
        where = short_path(Path(origin["_folder_"])) if inherited else folder
        rows.append((command("diagnose", where, "--step", finding.step), "# take that step apart"))
    if finding.fork_from and not inherited:
        fork = command("fork", folder, "--step", start, *finding.advice)
        rows.append((fork, "# go on from before it"))
    elif finding.advice:
        words = overridden(run.arguments(), finding.advice)
        rows.append((command("train", *words), "# start anew"))
    return rows


def _distribution(name: str, spread: Distribution) -> str:
    quantiles = "  ".join(f"{label} {rounded(at)}" for label, at in spread["quantiles"].items())
    columns = [("a global_norm threshold of", "would clip")]
    for each in spread["thresholds"]:
        limit = rounded(each["threshold"]) + " (in use)" * each["in_use"]
        columns.append((limit, percent(each["clipped"])))
    below = f"\n{table(zip(*columns, strict=True), '  ')}" if spread["thresholds"] else ""
    return f"{name}: {quantiles}{below}"
