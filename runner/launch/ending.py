"""The summary of how a run ended, and what to type next."""

from pathlib import Path
from typing import Any

from runner.config import role_views
from runner.config.plan import rate_is_spent
from runner.store.run import Run
from runner.terminal import command, duration, number, short_path, table


def summary(run: Run) -> str:
    record = run.summary
    why = f" ({record['reason']})" if record.get("reason") else ""
    lines = [
        f"{record['status'].capitalize()} at step {record['step']:,} after "
        f"{duration(record['seconds'])}{why}"
    ]
    metrics, best = record["metrics"], record["best"]
    rows = [("last", _scores(metrics, "train/loss", "val/"))]
    if best:
        rows.append(("best", f"{_scores(best['metrics'], 'val/')}  at step {best['step']:,}"))
    rows += [
        ("test", _scores(metrics, "test/")),
        ("gradients", _scores(metrics, "grad/norm", "grad/clip_rate", "grad/skipped")),
        ("time", "  ".join(f"{k} {duration(v)}" for k, v in record.get("timing", {}).items())),
        ("folder", short_path(run.dir)),
    ]
    lines += [
        table([row for row in rows if row[1]], "  "),
        "Next:",
        table(_next(run, record), "  "),
    ]
    return "\n".join(lines)


def _next(run: Run, record: dict[str, Any]) -> list[tuple[str, str]]:
    folder, config = short_path(run.dir), run.config
    root = (
        []
        if run.output_dir == Path("outputs").absolute()
        else ["--output-dir", short_path(run.output_dir)]
    )
    rows = []
    if record["status"] == "diverged":
        lower = f"optimizer.learning_rate={config['optimizer']['learning_rate'] / 10:g}"
        rows.append((_again(run, lower), "# try a lower rate"))
    elif record["status"] != "finished":
        rows.append((command("resume", folder), "# go on"))
    elif not record.get("reason"):
        longer = f"train.steps={2 * record['step'] or 2000}"
        spent = any(rate_is_spent(v["schedule"], record["step"]) for _, v in role_views(config))
        how = _again(run, longer) if spent else command("resume", folder, longer)
        rows.append((how, "# train longer"))
    if config["tracking"]["kind"] == "mlflow" and not config["tracking"]["uri"]:
        rows.append((command("ui", *root), "# charts"))
    return [*rows, (command("runs", *root), "# all runs")]


def _again(run: Run, change: str) -> str:
    """The command for a new run like this one, but for one key."""
    key = change.partition("=")[0]
    replaced = (f"{key}=", *(["train.epochs="] if key == "train.steps" else []))
    kept = [text for text in run.arguments() if not text.startswith(replaced)]
    return command("train", *kept, change)


def _scores(metrics: dict[str, float | None], *starts: str) -> str:
    return "  ".join(
        f"{name} {number(v)}" for name, v in metrics.items() if name.startswith(starts)
    )
