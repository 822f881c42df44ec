"""The summary of how a run ended, and what to type next."""

from pathlib import Path
from typing import Any

from runner.analysis.diagnose.examine import examine
from runner.analysis.diagnose.finding import Finding
from runner.analysis.diagnose.report import commands, paragraph
from runner.analysis.wording import counted
from runner.config import role_views
from runner.config.plan import rate_is_spent
from runner.runs.run import Run
from runner.terminal import command, duration, number, short_path, table

# A diagnosis holds the whole trace, and a long run's memory shouldn't peak as it ends.
_EXAMINED_STEPS = 100_000


def summary(run: Run) -> str:
    """Return the text that ends a run: its status, its scores, and the commands that may follow."""
    record = run.summary
    why = f" ({record['reason']})" if record.get("reason") else ""
    lines = [
        f"{record['status'].capitalize()} at step {record['step']:,} after "
        f"{duration(record['seconds'])}{why}"
    ]
    metrics, best = record["metrics"], record["best"]
    shared = [
        f"{share:.1%} of the {split} examples are also in the training data"
        for split, share in record.get("overlap", {}).items()
        if share
    ]
    rows = [
        ("last", _scores(metrics, "train/loss", "val/", "test/")),
        ("best", best and f"{_scores(best['metrics'], 'val/', 'test/')}  at step {best['step']:,}"),
        ("guessing", _scores(record.get("baseline", {}), "val/", "test/")),
        ("overlap", "; ".join(shared)),
        ("gradients", _scores(metrics, "grad/norm", "grad/clip_rate", "grad/skipped")),
        ("time", "  ".join(f"{k} {duration(v)}" for k, v in record.get("timing", {}).items())),
        ("folder", short_path(run.dir)),
    ]
    lines.append(table([row for row in rows if row[1]], "  "))
    if record.get("model_error"):
        lines.append(record["model_error"])
    diverged = record["status"] == "diverged"
    is_troubled = diverged or record.get("rescues")
    warnings = examine(run).warnings if is_troubled or record["step"] <= _EXAMINED_STEPS else []
    shown = warnings[:1] if diverged or (warnings and warnings[0].kind == "divergence") else []
    shown += [one for one in warnings if one.kind == "rescued" and one not in shown]
    main = shown[0] if shown else None
    lines += map(paragraph, shown)
    return "\n".join([*lines, "Next:", table(_next(run, record, len(warnings), main), "  ")])


def _next(
    run: Run, record: dict[str, Any], warnings: int, main: Finding | None
) -> list[tuple[str, str]]:
    folder, config = short_path(run.dir), run.config
    root = (
        []
        if run.output_dir == Path("outputs").absolute()
        else ["--output-dir", short_path(run.output_dir)]
    )
    rows = []
    if warnings:
        why = "all the evidence" if main else counted(warnings, "warning")
        rows.append((command("diagnose", folder), f"# {why}"))
    if main:
        rows += commands(run, main)
    elif record["status"] != "finished":
        rows.append((command("resume", folder), "# go on"))
    elif config["script"] and not record.get("reason"):
        longer = f"train.epochs={2 * config['train']['epochs']}"
        rows.append((command("fork", folder, "--step", record["step"], longer), "# train longer"))
    elif not record.get("reason"):
        longer = f"train.steps={2 * record['step'] or 2000}"
        spent = any(
            rate_is_spent(v["schedule"], 2 * record["step"] - 1) for _, v in role_views(config)
        )
        fork = ("fork", folder, "--step", str(record["step"]))
        how = command(*(fork if spent else ("resume", folder)), longer)
        rows.append((how, "# train longer"))
    if config["tracking"]["kind"] == "mlflow" and not config["tracking"]["uri"]:
        rows.append((command("ui", *root), "# charts"))
    return [*rows, (command("runs", *root), "# all runs")]


def _scores(metrics: dict[str, float | None], *starts: str) -> str:
    return "  ".join(
        f"{name} {number(v)}" for name, v in metrics.items() if name.startswith(starts)
    )
