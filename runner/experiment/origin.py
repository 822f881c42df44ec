"""The earlier run or `.keras` file that a run starts from, and what the run keeps of it.

The run's folder gets a description of the origin's network, and its checkpoints hold the weights.
So it loads and resumes after the origin has gone. Nothing here needs TensorFlow.
"""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from runner.config import Config, options
from runner.config.interpolation import reopen
from runner.config.keys import declared
from runner.config.older import upgraded
from runner.config.stored import relocated
from runner.data.dataset import Spec
from runner.errors import ConfigError
from runner.experiment import hub
from runner.redaction import redact
from runner.runs.find import created, find_run, summaries, top_level
from runner.runs.run import ORIGIN_FILE, Run
from runner.store.files import read_json

if TYPE_CHECKING:
    from runner.store.checkpoints import Checkpoint

SPEC_FILE = "data.json"
_CARD = "runner.json"  # What `runner export` adds to a .keras file.


@dataclass(frozen=True)
class Origin:
    """What a run starts from. `record` has a file's `architecture`, or a run's `model`, `spec`."""

    record: Config
    file: Path | None = None
    checkpoint: "Checkpoint | None" = None


def stored_spec(run: Run) -> Spec:
    """The description of the data that a run was trained on."""
    if run.is_fit:
        raise ConfigError(
            f"{run.dir.name} was trained by a call of fit, so only its program has its data. Run "
            "that again with the same name to resume it, or get the model from runner.load."
        )
    if not (file := run.dir / SPEC_FILE).exists() and not run.summary["data"]:
        raise ConfigError(f"{run.dir} failed before it had a model. Choose another run.")
    try:
        return Spec.from_json(read_json(file))
    except (KeyError, TypeError):
        raise ConfigError(f"{file} is damaged. Restore it from a copy.") from None


def files(config: Config) -> dict[str, str]:
    """What a new run's folder must hold to outlive its origin."""
    if config["model"].get("_hub_"):
        return {ORIGIN_FILE: json.dumps(hub.record(config["model"]), indent=1) + "\n"}
    if not config["model"].get("_pretrained_"):
        return {}
    # Not strict JSON: a layer's settings may be infinite, and must come back so.
    record = find(config).record
    record = record | ({"model": redact(record["model"])} if "model" in record else {})
    return {ORIGIN_FILE: json.dumps(record, indent=1) + "\n"}


def pinned(config: Config) -> Config:
    """The config with its origin's folder in place of a name, an id or `last`."""
    node = config["model"]
    if node.get("_hub_"):  # Its commit, in place of a branch.
        return config | {"model": node | {"revision": hub.record(node)["revision"]}}
    if not node.get("_pretrained_") or "_origin_" in node:
        return config
    return config | {"model": node | {"path": find(config).record["source"]}}


def table_columns(config: Config) -> list[Config] | None:
    """How the origin encoded a table's columns, which its weights depend on."""
    node = config["model"]
    if not node.get("_pretrained_") or Path(node["path"]).suffix == ".keras":
        return None
    try:
        record = find(config).record
    except ConfigError:  # It may have gone since this run began, and kept a copy of its record.
        kept = (json.loads(f.read_text()) for f in Path(config["output_dir"]).rglob(ORIGIN_FILE))
        if not (record := next((r for r in kept if r.get("source") == node["path"]), {})):
            raise
    columns: list[Config] | None = (record.get("spec", {}).get("encoding") or {}).get("columns")
    return columns


def continuing(config: Config, run: Run) -> Config:
    """The config for building `run` again, whose checkpoints will supply the weights."""
    model = dict(config["model"])
    starts_from_weights = model.get("_pretrained_") or model.get("_hub_") or model.get("weights")
    if starts_from_weights and run.checkpoints.steps():
        model["_run_"] = str(run.dir)
        if model.get("_pretrained_"):
            record = read_json(run.dir / ORIGIN_FILE)
            model["_origin_"] = _opened(record, Path(run.summary["project_dir"]), run.project_dir)
    return _with_stored_data(config, run) | {"model": model}


def _with_stored_data(config: Config, run: Run) -> Config:
    """The config for reading data as `run` did, unless it changes what is made of the data."""
    then, now = options(run.config["data"]), options(config["data"])
    changed = (f"data.{key}" for key in then | now if then.get(key) != now.get(key))
    if not (run.dir / SPEC_FILE).exists() or not all(declared(key).resumable for key in changed):
        return config
    return config | {"data": config["data"] | {"_run_": str(run.dir)}}


def find(config: Config) -> Origin:
    """The origin that a `model=pretrained` config names."""
    node = config["model"]
    if "_origin_" in node:
        return Origin(node["_origin_"])
    path = Path(node["path"])
    if path.is_file() or path.suffix == ".keras":
        if node["checkpoint"] != "best":
            raise ConfigError(
                f"{path} is a file, so it has no checkpoints. Remove model.checkpoint."
            )
        return Origin({"source": str(path), **_described(path)}, file=path)
    run = run_at(config, "model", "path")
    checkpoint, stored = run.checkpoint(node["checkpoint"]), run.config
    if stored["model"].get("_hub_"):
        raise ConfigError(f"{run.dir} ran model=hub. To train it further, use `runner fork`.")
    if stored["task"]["kind"] != "supervised":
        raise ConfigError(
            f"{run.dir} ran task={stored['task']['kind']}, and only a supervised run can be "
            "fine-tuned. Export its model, and give that .keras file."
        )
    record = {
        "source": str(run.dir),
        "run_id": run.summary["run_id"],
        "step": checkpoint.step,
        "project_dir": str(run.project_dir),
        "model": continuing(stored, run)["model"],
        "spec": read_json(run.dir / SPEC_FILE),
        "train": {key: stored["train"][key] for key in ("keras_semantics", "scale_inputs")},
    }
    return Origin(record, checkpoint=checkpoint)


def run_at(config: Config, section: str, key: str) -> Run:
    """The run that a key names. Its rule has made a name, an id or `last` a path too."""
    path, output_dir = Path(config[section][key]), Path(config["output_dir"])
    typed = path.name if path.parent == Path.cwd() and not path.exists() else path
    if typed != "last":
        return find_run(typed, output_dir)
    # Not among sweeps: to a sweep's job, the newest folder is its own sweep.
    runs = summaries(folder for folder in top_level(output_dir) if isinstance(folder, Run))
    if not (started := {run.dir: created(summary) for run, summary in runs}):
        raise ConfigError(
            f"There is no run outside a sweep in {output_dir}. Name one in {section}.{key}; "
            "`runner runs` lists them."
        )
    return Run(max(started, key=started.__getitem__))


def _opened(record: Config, then: Path, now: Path) -> Config:
    """A stored record, as `opened` would give it. Its model may have an origin of its own."""
    if "model" not in record:
        return record
    config = {"model": upgraded(record["model"], "model")}
    reopen(config)
    if "_origin_" in (model := config["model"]):
        model["_origin_"] = _opened(model["_origin_"], then, now)
    return dict(relocated(record | config, then, now, if_exists=True))


def _described(path: Path) -> Config:
    """A `.keras` file's architecture and, if it is an export, what its outputs mean."""
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. Set model.path to a run or a .keras file.")
    try:
        with zipfile.ZipFile(path) as archive:
            architecture = dict(json.loads(archive.read("config.json")))
            card = json.loads(archive.read(_CARD)) if _CARD in archive.namelist() else {}
    except Exception:  # A damaged archive raises many kinds.
        raise ConfigError(
            f"{path} is not a whole .keras file. Write one with model.save('NAME.keras'); "
            "a file of weights alone goes with model=application."
        ) from None
    if (card.get("encoding") or {}).get("kind") == "table":
        raise ConfigError(
            f"{path} was exported to take a table's raw columns. Give its run as model.path."
        )
    return {"architecture": architecture, "outputs": card.get("outputs", [])}
