"""The header that says what was assembled, and the summary of how a run ended."""

import math
from pathlib import Path
from typing import Any

from runner.build.workshop import Job
from runner.config import Config, for_role, options, role_views
from runner.config.plan import rate_is_spent
from runner.data.dataset import Spec
from runner.errors import listed
from runner.redaction import redact
from runner.store.run import Run
from runner.terminal import command, duration, number, short_path, table
from runner.tracking.store import embedded_uri, tracking_uri


def header(job: Job, run: Run, step: int) -> str:
    config, spec, runtime = job.config, job.data.spec, job.runtime
    splits = job.data.splits
    sizes = ", ".join(f"{len(splits[n]):,} {n}" for n in ("train", "val", "test") if n in splits)
    shape = {k: v.shape for k, v in spec.inputs.items()} if spec.inputs else spec.input_shape
    heads = [f"{name}: {_targets(head)}" for name, head in (spec.heads or {}).items()]
    targets = ", ".join(heads) or _targets(spec)
    params = sum(
        math.prod(p.shape) for u in job.program.updaters.values() for p in u.params.values()
    )
    rows = [
        ("run", short_path(run.dir) + (f", from step {step:,}" if step else "")),
        ("data", f"{config['data']['kind']}: {sizes}; shape {shape} to {targets}"),
        *_columns(spec),
        ("model", f"{_choice(config['model'])}: {params:,} trainable parameters"),
        ("task", f"{_choice(config['task'])}, loss {_choice(config['loss'])}"),
    ]
    for role in job.program.updaters:
        rows.append((f"update{job.program.suffix(role)}", _update(for_role(config, role))))
    train = config["train"]
    batch, precision = str(train["batch_size"]), config["precision"]["kind"]
    if train["accumulate"] > 1:
        batch += f" × {train['accumulate']} accumulated"
    device = runtime.device.removeprefix("/device:").lower()
    if runtime.replicas.count > 1:
        device += f" × {runtime.replicas.count} replicas"
    rows += [
        ("steps", f"{job.plan.steps:,} of batch {batch}, seed {config['seed']}"),
        ("device", f"{device}, {precision}, compile {job.program.mode}, threads {runtime.threads}"),
    ]
    if uri := tracking_uri(config):
        own = uri == embedded_uri(Path(config["output_dir"]))
        rows.append(("mlflow", short_path(Path(config["output_dir"], "mlflow.db")) if own else uri))
    return table(rows)


def _targets(spec: Spec) -> str:
    if spec.classes:
        return f"{len(spec.classes)} classes"
    return f"{spec.outputs} {spec.predicts.rstrip('s')}" + "s" * (spec.outputs > 1)


def _columns(spec: Spec) -> list[tuple[str, str]]:
    """A table's columns, under the keys that would change their types."""
    if not spec.encoding or spec.encoding["kind"] != "table":
        return []
    rows = [("target", listed(target["name"] for target in spec.encoding["targets"]))]
    for key, kind in (("numbers", "number"), ("categories", "category"), ("dates", "date")):
        names = [
            column["name"] + (f" ({len(column['levels'])})" if kind == "category" else "")
            for column in spec.encoding["columns"]
            if column["type"] == kind
        ]
        rows.append((key, listed(names, 40)))
    return [(f"  {key}", names) for key, names in rows if names]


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


def _update(config: Config) -> str:
    parts = [f"{config['optimizer']['kind']} at rate {config['optimizer']['learning_rate']:g}"]
    parts += [f"schedule {_choice(config['schedule'])}"]
    parts += [_choice(node) for key in ("penalties", "transforms") for node in config[key].values()]
    parts += [f"clip {_choice(config['clip'])}"]
    parts += [_choice(node) for node in config["constraints"].values()]
    parts += [f"group {name}" for name in config["groups"]]
    parts += [f"average {decay}" for decay in [config["average"]["decay"]] if decay]
    return ", ".join(parts)


def _choice(node: Config) -> str:
    """A choice and those of its options that are switched on."""
    if node["kind"] == "sum":
        return " + ".join(_choice(term) for term in node["terms"].values())
    chosen = {k: v for k, v in options(redact(node)).items() if v and (k, v) != ("weight", 1)}
    return node["kind"] + (
        f"({', '.join(f'{k}={v}' for k, v in chosen.items())})" if chosen else ""
    )


def _scores(metrics: dict[str, float | None], *starts: str) -> str:
    return "  ".join(
        f"{name} {number(v)}" for name, v in metrics.items() if name.startswith(starts)
    )
