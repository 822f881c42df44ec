"""Whether a resume, and each key that it changes, would do anything."""

import math

from runner.config import Config, role_views
from runner.config.plan import rate_is_spent
from runner.config.resume import differences
from runner.errors import ConfigError, listed
from runner.runs.run import Run
from runner.terminal import command, short_path


def goes_on(run: Run, config: Config) -> bool:
    """Return whether the run hasn't ended, or `config` moves its end."""
    summary, stored = run.summary, run.config
    if summary["status"] != "finished":
        return summary["status"] not in ("diverged", "pruned")
    longer = any(config["train"][key] != stored["train"][key] for key in ("steps", "epochs"))
    return longer or config["early_stopping"] != stored["early_stopping"]


def check_effect(run: Run, config: Config) -> None:
    """Refuse changes to a run that has ended, and added steps that would be taken at rate 0."""
    summary, stored = run.summary, run.config
    if not summary["data"]:
        return
    changed = [key for key in differences(stored, config) if not key.startswith("tracking")]
    fork = command("fork", short_path(run.dir), "--step", str(summary["step"]))
    status, then, now = summary["status"], stored["train"], config["train"]
    if status == "finished" and summary.get("reason"):  # It stopped early.
        old, new = (each["early_stopping"]["patience"] or math.inf for each in (stored, config))
        ended, advice = new <= old, "Raise early_stopping.patience to go on. "
    elif status == "finished":
        ended = (now["steps"], now["epochs"]) == (then["steps"], then["epochs"])
        advice = "Raise train.steps to go on. "
    else:
        ended, advice = status in ("diverged", "pruned"), ""
    if changed and ended:
        raise ConfigError(
            f"{run.dir.name} has ended ({status}), so {listed(changed)} would have no effect. "
            f"{advice}To try other settings from its last step, use `{fork}`."
        )
    check_rate(stored, config, fork)


def check_rate(stored: Config, config: Config, retry: str) -> None:
    """Refuse added steps at rate 0. `retry` is a command that can take the new length."""
    then, now = stored["train"], config["train"]
    steps = now["steps"]
    if now["epochs"] and then["epochs"]:
        steps = math.ceil(then["steps"] * now["epochs"] / then["epochs"])
    for prefix, view in role_views(config):
        if steps > then["steps"] and rate_is_spent(view["schedule"], steps - 1):
            length = f"train.epochs={now['epochs']:g}" if now["epochs"] else f"train.steps={steps}"
            raise ConfigError(
                f"{prefix}schedule={view['schedule']['kind']} keeps its span on a resume, so the "
                f"learning rate would be 0 before step {steps:,}. `{retry} {length}` plans it anew."
            )
