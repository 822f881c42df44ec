"""The header that says what was assembled."""

import math
from pathlib import Path
from typing import Any

from runner.analysis.compare.groups import as_shown
from runner.analysis.wording import rate_found
from runner.config import Config, for_role, is_unused, options
from runner.data.dataset import Spec
from runner.errors import listed
from runner.experiment import environment
from runner.experiment.build import Experiment
from runner.experiment.start import ReadyRun
from runner.redaction import redact
from runner.terminal import short_path, table
from runner.tracking.store import embedded_uri, tracking_uri


def header(ready: ReadyRun) -> str:
    """Return the table that says what is about to train and, for a new fork, where from."""
    experiment, run, step = ready.experiment, ready.run, ready.trainer.step
    assert run
    config, runtime = experiment.config, experiment.runtime
    params = sum(
        math.prod(p.shape) for u in experiment.loop.updaters.values() for p in u.params.values()
    )
    networks = {} if is_unused(config, "model") else {"model": config["model"]}
    networks |= config["networks"]
    loss = "" if is_unused(config, "loss") else f", loss {_choice(config['loss'])}"
    rows = [
        ("run", short_path(run.dir) + (f", from step {step:,}" if step else "")),
        *_data(experiment),
        *experiment.loop.task.notes.items(),
        *((label, _choice(node)) for label, node in networks.items() if node["kind"] != "none"),
        ("task", f"{_choice(config['task'])}{loss}: {params:,} trainable parameters"),
    ]
    for role in experiment.loop.updaters:
        rows.append(
            (f"update{experiment.loop.suffix(role)}", _update(for_role(config, role), role))
        )
    if search := run.summary.get("rate_search"):
        rows.append(("rate", rate_found(search)))
    train = config["train"]
    batch, precision = str(train["batch_size"]), config["precision"]["kind"]
    if train["accumulate"] > 1:
        batch += f" × {train['accumulate']} accumulated"
    device = runtime.device.removeprefix("/device:").lower()
    if runtime.replicas.count > 1:
        device += f" × {runtime.replicas.count} replicas"
    rows += [
        ("steps", f"{experiment.steps:,} of batch {batch}, seed {config['seed']}"),
        (
            "device",
            f"{device}, {precision}, compile {experiment.loop.mode}, threads {runtime.threads}",
        ),
    ]
    if uri := tracking_uri(config):
        own = uri == embedded_uri(Path(config["output_dir"]))
        rows.append(("mlflow", short_path(Path(config["output_dir"], "mlflow.db")) if own else uri))
    fork = run.summary.get("fork")
    return (f"{table(fork_rows(fork))}\n\n" if fork and fork["step"] == step else "") + table(rows)


def fork_rows(fork: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the rows that say where a fork began, and what it changed, kept and reset."""
    changes = (
        f"{key} {as_shown(old)} → {as_shown(new)}"
        for key, (old, new) in fork["changed"].items()
        if key.rpartition(".")[0] not in fork["changed"] or None not in (old, new)
    )
    return [
        ("origin", f"{fork['origin']} after step {fork['step']:,}"),
        ("replay", fork["replay"]["message"]),
        ("changed", listed(changes) or "nothing"),
        ("kept", ", ".join(fork["kept"])),
        ("reset", ", ".join(fork["reset"])),
    ]


def _data(experiment: Experiment) -> list[tuple[str, str]]:
    spec, splits = experiment.data.spec, experiment.data.splits
    if environment.is_needed(experiment.config):
        return list(experiment.data.fingerprint.items())
    if not splits:
        return []
    sizes = ", ".join(f"{len(splits[n]):,} {n}" for n in ("train", "val", "test") if n in splits)
    if (stream := experiment.data.stream) and not stream.first.whole:
        sizes = f"a stream that begins with {sizes}"
    shape = {k: v.shape for k, v in spec.inputs.items()} if spec.inputs else spec.input_shape
    heads = [f"{name}: {_targets(head)}" for name, head in (spec.heads or {}).items()]
    targets = "" if spec.predicts == "nothing" else f" to {', '.join(heads) or _targets(spec)}"
    kind = experiment.config["data"]["kind"]
    return [("data", f"{kind}: {sizes}; shape {shape}{targets}"), *_columns(spec)]


def _targets(spec: Spec) -> str:
    if spec.classes:
        each = f" at each of {spec.positions}" if spec.positions else ""
        return f"{len(spec.classes)} classes{each}"
    return f"{spec.outputs} {spec.predicts.rstrip('s')}" + "s" * (spec.outputs > 1)


def _columns(spec: Spec) -> list[tuple[str, str]]:
    """A table's columns, under the keys that would change their types."""
    if not spec.encoding or spec.encoding["kind"] != "table":
        return []
    rows = [("target", listed(target["name"] for target in spec.encoding["targets"]))]
    kinds = {"numbers": "number", "categories": "category", "dates": "date", "text": "text"}
    for key, kind in kinds.items():
        names = [
            column["name"] + (f" ({len(column['levels'])})" if kind == "category" else "")
            for column in spec.encoding["columns"]
            if column["type"] == kind
        ]
        rows.append((key, listed(names, 40)))
    return [(f"  {key}", names) for key, names in rows if names]


def _update(config: Config, role: str) -> str:
    parts = [f"{config['optimizer']['kind']} at rate {config['optimizer']['learning_rate']:g}"]
    parts += [f"schedule {_choice(config['schedule'])}"]
    if is_unused(config, f"roles.{role}.optimizer"):
        parts = ["the task's own step"]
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
