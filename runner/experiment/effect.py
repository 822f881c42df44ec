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
    if summary.get("reason"):  # It stopped early.
        old, new = (each["early_stopping"]["patience"] or math.inf for each in (stored, config))
        return new > old
    return any(config["train"][key] != stored["train"][key] for key in ("steps", "epochs"))


def check_effect(run: Run, config: Config) -> None:
    """Refuse changes to a run that has ended, and added steps that would be taken at rate 0."""
    summary, stored = run.summary, run.config
    if not summary["data"]:
        return
    changed = [key for key in differences(stored, config) if not key.startswith("tracking")]
    if changed and not goes_on(run, config):
        limit = "early_stopping.patience" if summary.get("reason") else "train.steps"
        advice = f"Raise {limit} to go on. " if summary["status"] == "finished" else ""
        raise ConfigError(
            f"{run.dir.name} has ended ({summary['status']}), so {listed(changed)} would have no "
            f"effect. {advice}To try other settings from its last step, use `{fork_command(run)}`."
        )
    check_rate(stored, config, fork_command(run))


def fork_command(run: Run) -> str:
    """Return the command that forks a run at its last step."""
    return command("fork", short_path(run.dir), "--step", run.summary["step"])


def check_rate(stored: Config, config: Config, retry: str) -> None:
    """Refuse added steps at rate 0. `retry` is a command that can take the new length."""
    then, now = stored["train"], config["train"]
    steps = now["steps"]
    if then["epochs"] and now["epochs"] not in (None, "auto"):
        steps = math.ceil(then["steps"] * now["epochs"] / then["epochs"])
    for prefix, view in role_views(config):
        if steps > then["steps"] and rate_is_spent(view["schedule"], steps - 1):
            length = f"train.epochs={now['epochs']:g}" if now["epochs"] else f"train.steps={steps}"
            raise ConfigError(
                f"{prefix}schedule={view['schedule']['kind']} keeps its span on a resume, so the "
                f"learning rate would be 0 before step {steps:,}. `{retry} {length}` plans it anew."
            )
