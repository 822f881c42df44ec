"""How a run's folder is described in MLflow: its name, parameters and tags."""

import functools
import json
import re
from typing import Any

from runner.config import Config, flatten
from runner.redaction import redact
from runner.runs.run import Run, Sweep, command_words
from runner.terminal import command
from runner.training.remedies import described

STATUSES = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "pruned": "FINISHED",
    "interrupted": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
ORIGIN_TAG = "runner.fork.mlflow_run_id"
_NOTE = "mlflow.note.content"
# Where a run is stored and tracked says nothing about what it is.
_LOCATION = ("output_dir", "tracking", "sweep.", "hydra")
_NOT_OF_A_FIT = (
    *("model", "data", "loss", "metrics", "strategy", "average", "eval", "no_decay"),
    *("train.accumulate", "train.weighting", "train.keras_semantics", "train.scale_inputs"),
)
# MLflow picks colours by hashing ids, which often gives neighbours in a sweep the same one.
_COLOURS = ("#2f74e0", "#e8850c", "#109e73", "#d6453d", "#9463d6", "#35b3d4", "#d870ad", "#9a9426")


def name(summary: dict[str, Any], is_sweep: bool) -> str:
    """The name that it was given, or else its overrides."""
    typed = [
        text
        for text in summary["overrides"]
        if not text.lstrip("+").startswith((*_LOCATION, "name="))
    ]
    described = " ".join(typed) or ("fit" if "fits" in summary else "defaults")
    if fork := summary.get("fork") or summary.get("base", {}).get("fork"):
        described = " ".join([*typed, f"from {fork['origin']}@{fork['step']}"])
    return _text(summary.get("name") or (f"sweep {described}" if is_sweep else described))[:250]


def colour(job_folder: str) -> dict[str, str]:
    """The tag that colours a sweep's job, from its number."""
    if not job_folder.isdecimal():
        return {}
    return {"mlflow.runColor": _COLOURS[int(job_folder) % len(_COLOURS)]}


def parameters(config: Config) -> dict[str, str]:
    """A config with dotted keys and text values."""
    flat = flatten(config)
    if config["task"]["kind"] == "fit":  # What only a config could have chosen would mislead.
        flat = {k: v for k, v in flat.items() if not k.startswith(_NOT_OF_A_FIT)}
    return {key(k): _text(v) for k, v in flat.items() if not k.startswith(_LOCATION)}


def tags(folder: Run | Sweep, summary: dict[str, Any], tracking: Config) -> dict[str, str]:
    """The user's tags, and ours: id, command, status, commit and origin."""
    own = {
        "runner.run_id": summary["run_id"],
        "runner.command": _command(folder, summary),
        "runner.status": summary["status"],
        "runner.reason": summary.get("reason") or "",
        "runner.not_exact": summary.get("exact_reason") or "",
        "runner.weights_sha256": summary.get("weights_sha256") or "",
    }
    for number, rescue in enumerate(summary.get("rescues", ()), 1):
        own[f"runner.rescue.{number}"] = described(rescue)
    if git := summary.get("git"):
        own["mlflow.source.git.commit"] = git["commit"]
    if fork := summary.get("fork"):
        own |= {f"runner.fork.{name}": fork[name] for name in ("origin", "run_id", "step")}
    return {key(k): _text(v) for k, v in (flatten(redact(tracking["tags"])) | own).items()}


def origin_link(step: int, experiment: str, run_id: str, had: dict[str, str]) -> dict[str, str]:
    """The tags that link a fork to its origin. A description that a user wrote is kept."""
    note = f"Forked after step {step} of [its origin](#/experiments/{experiment}/runs/{run_id})."
    return {ORIGIN_TAG: run_id} | ({} if _NOTE in had else {_NOTE: note})


def _command(folder: Run | Sweep, summary: dict[str, Any]) -> str:
    if isinstance(folder, Sweep):
        words, whole = [*command_words(summary.get("base", {}).get("fork")), "-m"], summary
    elif not folder.has_command:
        return ""
    else:
        words = command_words(folder.config.get("fork"))
        whole = folder.sweep.summary if folder.sweep else summary
    return command(*words, *whole.get("flags", ()), *summary["overrides"])


@functools.cache
def key(text: str) -> str:
    """The nearest name that MLflow accepts: short, of its characters, and no odd path."""
    return re.sub(r"[^\w./ -]|^[./]|/$|(?<=/)[./]", "_", text[:250]) or "_"


def _text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    # A file's name may hold bytes that are not UTF-8, which no database takes.
    return text.encode("utf-8", "backslashreplace").decode()[:5000]
