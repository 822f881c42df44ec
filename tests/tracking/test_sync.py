"""The uploader's own code against real SQLite stores, in this process."""

import contextlib
import functools
import math
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from fabricate import log, make_run, make_sweep, save_checkpoints
from mlflow.entities import Metric, Param, RunTag

from runner import ConfigError
from runner.runs.run import Run, to_yaml
from runner.tracking import embedded
from runner.tracking.connection import Connection
from runner.tracking.service import Service
from runner.tracking.store import embedded_uri, tracking_uri
from support import request, store, write

LOSS = [(10, "train/loss", 3.0), (20, "train/loss", 2.0), (30, "train/loss", 1.0)]


@functools.cache
def settings(*overrides):
    return request(*overrides).config["tracking"]


def watching(*folders, output_dir="outputs", overrides=()):
    service = Service()
    for folder in folders:
        service.watch(str(folder.dir), embedded_uri(Path(output_dir)), settings(*overrides))
    return service


def step(service):
    service.round(final=True)
    assert not any(service.errors.values()), service.errors


def upload(*folders, output_dir="outputs", overrides=()):
    step(watching(*folders, output_dir=output_dir, overrides=overrides))
    return store(output_dir)


def history(key="train/loss"):
    client, [stored] = store()
    return sorted((p.step, p.value) for p in client.get_metric_history(stored.info.run_id, key))


def files(client, stored, path=None):
    return {
        name
        for found in client.list_artifacts(stored.info.run_id, path)
        for name in (files(client, stored, found.path) if found.is_dir else [found.path])
    }


def dump():
    with contextlib.closing(sqlite3.connect("outputs/mlflow.db")) as database:
        return list(database.iterdump())


def test_parameters_are_flat_and_the_name_shows_the_overrides():
    run = make_run("optimizer=sgd", "clip=global_norm", "output_dir=elsewhere", "tracking.tags.a=b")
    _, [stored] = upload(run, overrides=["tracking.tags.team=vision"])
    assert stored.info.run_name == "optimizer=sgd clip=global_norm seed=0"
    expected = {"optimizer": "sgd", "clip.threshold": "1.0", "model.hidden": "[64, 64]"}
    assert expected.items() <= stored.data.params.items()
    assert not [key for key in stored.data.params if key.startswith(("tracking", "output_dir"))]
    assert stored.data.tags["team"] == "vision"
    assert stored.data.tags["runner.run_id"] == run.summary["run_id"]


def test_a_jobs_command_has_the_flags_of_its_sweep():
    job = make_run("clip=norm", inside=make_sweep("clip=norm", flags=["--config-dir=mine"]))
    commands = [stored.data.tags.get("runner.command") for stored in upload(job)[1]]
    assert "runner train --config-dir=mine clip=norm seed=0" in commands


def test_a_named_run_goes_by_its_name():
    _, [stored] = upload(make_run("name=it's <b>x</b>"))
    assert stored.info.run_name == "it's <b>x</b>"


@pytest.mark.parametrize(
    ("status", "shown"),
    [
        ("finished", "FINISHED"),
        ("pruned", "FINISHED"),
        ("diverged", "FAILED"),
        ("failed", "FAILED"),
        ("interrupted", "KILLED"),
        ("running", "KILLED"),  # No process holds the folder.
    ],
)
def test_only_a_run_that_ended_well_shows_as_finished(status, shown):
    _, [stored] = upload(make_run(status=status))
    assert stored.info.status == shown
    assert stored.data.tags["runner.status"] == status.replace("running", "interrupted")


def test_uploading_again_changes_nothing():
    run = make_run(points=LOSS)
    save_checkpoints(run, 10, 30)
    upload(run)
    artifacts = list(Path("outputs/mlflow-artifacts").rglob("*"))
    before = dump(), [file.stat().st_mtime_ns for file in artifacts]
    upload(run)
    assert (dump(), [file.stat().st_mtime_ns for file in artifacts]) == before


def test_a_copy_of_a_folder_is_the_same_run():
    run = make_run(points=LOSS)
    copy = Run(shutil.copytree(run.dir, "elsewhere/copy"))
    upload(run)
    upload(copy)
    assert history() == [(10, 3.0), (20, 2.0), (30, 1.0)]


def test_steps_repeated_after_a_resume_have_one_value():
    run = make_run(points=LOSS, status="running")
    upload(run)
    with run.owned():
        log(run, [*LOSS[1:], (40, "train/loss", 0.5)], keep=1)
        _, [stored] = upload(run)
        assert stored.info.status == "RUNNING"
    assert history() == [(10, 3.0), (20, 2.0), (30, 1.0), (40, 0.5)]


def test_two_uploaders_of_one_run_neither_repeat_nor_skip_a_point():
    run = make_run(points=LOSS, status="running")
    old, new = watching(run), watching(run)
    with run.owned():
        step(old)
        # Resumed with another log.every, so that the rows no longer line up with those read.
        log(run, [(40, "train/loss", 0.5), (70, "train/loss", 0.2), (100, "train/loss", 0.1)], 1)
        run.update(step=101)
        step(old)
        step(new)
    assert [step for step, _ in history()] == [10, 20, 30, 40, 70, 100]


def test_a_key_changed_on_resume_becomes_a_tag():
    run = make_run()
    upload(run)
    config = run.config
    config["train"]["steps"] = 5000
    write(run.dir / "config.yaml", to_yaml(config))
    log(run, LOSS)
    _, [stored] = upload(run)
    assert stored.data.params["train.steps"] == "2000"
    assert stored.data.tags["resumed.train.steps"] == "5000"
    assert len(history()) == 3


def test_values_that_are_not_finite_are_stored_as_nan():
    upload(make_run(points=[(1, "train/loss", math.inf), (2, "train/loss", math.nan)]))
    assert [math.isnan(value) for _, value in history()] == [True, True]


def test_keys_and_values_beyond_mlflows_limits_still_arrive():
    names = ["val/recall@1", "../up//é:x/", "x" * 300, "x" * 249 + "/cut"]
    run = make_run(points=[(1, name, 0.5) for name in names])
    extra = {f"k{index}": index for index in range(230)} | {"long": "y" * 9000, "a[0]": 1}
    write(run.dir / "config.yaml", to_yaml(run.config | {"extra": extra}))
    run.update(overrides=["data.path=caf\udce9.npz"])
    tags = [f"tracking.tags.t{index}=v" for index in range(120)]
    client, [stored] = upload(run, overrides=[*tags, "tracking.tags.runner.run_id=mine"])
    assert stored.data.metrics["val/recall_1"] == 0.5
    assert len([key for key in stored.data.params if key.startswith("extra.")]) == 232
    assert (stored.data.tags["t119"], stored.data.tags["runner.run_id"]) == (
        "v",
        run.summary["run_id"],
    )
    # A server checks names, where the direct write doesn't.
    client.log_batch(stored.info.run_id, [Metric(key, 0, 0, 2) for key in stored.data.metrics])


def test_rows_written_directly_are_those_that_mlflow_would_write():
    connection = Connection(embedded_uri(Path("outputs")))
    client, file = connection.client(), Path("outputs/mlflow.db").absolute()
    assert embedded.has_known_tables(file), "MLflow's tables changed, so uploads take the slow way"
    ours, theirs = (client.create_run("0", run_name="a").info.run_id for _ in range(2))
    first = [("a", 1.5, 100, 1), ("a", -2.0, 101, 2), ("b", 0.0, 101, 2), ("c", 1.0, 101, 9)]
    second = [("a", -2.0, 101, 2), ("b", math.nan, 102, 3), ("c", 7.0, 103, 4), ("é", 1e300, 1, 0)]
    for points in (first, second):
        embedded.add_points(file, ours, points)
        client.log_batch(theirs, [Metric(*point) for point in points])
    for tags in ({"a": "it's", "b": "old"}, {"b": ""}):
        embedded.describe(file, ours, {"p": "é"}, tags)
        client.log_batch(theirs, [], [Param("p", "é")], [RunTag(*tag) for tag in tags.items()])
    rows = [
        sorted(row.replace(run_id, "") for row in dump() if run_id in row and '"runs"' not in row)
        for run_id in (ours, theirs)
    ]
    assert rows[0] == rows[1]
    assert len(rows[0]) == 7 + 4 + 1 + 3  # Points, latest points, parameters and tags.


def test_tables_of_another_shape_are_written_through_mlflow(monkeypatch):
    embedded.ensure(Path("outputs/mlflow.db").absolute())
    with contextlib.closing(sqlite3.connect("outputs/mlflow.db")) as database:
        database.execute("ALTER TABLE metrics ADD COLUMN unit TEXT")
    monkeypatch.delattr(embedded, "add_points")
    monkeypatch.delattr(embedded, "describe")
    run = make_run(points=[(step, "train/loss", 1.0) for step in range(1100)])
    write(run.dir / "config.yaml", to_yaml(run.config | {"x": dict.fromkeys(map(str, range(230)))}))
    _, [stored] = upload(run)
    assert len([key for key in stored.data.params if key.startswith("x.")]) == 230
    assert len(history()) == 1100


@pytest.mark.parametrize(
    ("amount", "checkpoints"), [("all", {"best": 10, "last": 30}), ("best", {"best": 10})]
)
def test_artifacts_are_the_config_the_checkpoints_and_the_artifacts_folder(amount, checkpoints):
    run = make_run(step=30)
    save_checkpoints(run, 10, 30)
    for name in ("model/MLmodel", "model/data/model.keras", ".model.partial/MLmodel", ".hidden"):
        write(run.dir / "artifacts" / name, name)
    client, [stored] = upload(run, overrides=[f"tracking.artifacts={amount}"])
    always = {"config.yaml", "summary.json", "model/MLmodel", "model/data/model.keras"}
    assert files(client, stored) == always | {f"checkpoints/{name}.npz" for name in checkpoints}
    shutil.rmtree(run.dir)  # They are copies, not links.
    for name, at in checkpoints.items():
        file = client.download_artifacts(stored.info.run_id, f"checkpoints/{name}.npz", ".")
        assert np.load(file)["weight"] == at


def test_artifacts_left_out_can_be_sent_later():
    run = make_run()
    write(run.dir / "artifacts/picture.png", "")
    client, [stored] = upload(run, overrides=["tracking.artifacts=none"])
    assert files(client, stored) == set()
    upload(run)
    assert files(client, stored) == {"config.yaml", "summary.json", "picture.png"}


def test_pictures_arrive_while_the_run_goes_on():
    run = make_run(status="running")
    service = watching(run)
    with run.owned():
        step(service)
        write(run.dir / "artifacts/samples/1.png", "")
        step(service)
    client, [stored] = store()
    assert (stored.info.status, files(client, stored)) == ("RUNNING", {"samples/1.png"})


def test_a_refused_artifact_leaves_the_rest_in_place_and_is_sent_later():
    run = make_run(points=LOSS)
    write("outputs/mlflow-artifacts", "a file where the folder should be")
    service = watching(run)
    service.round(final=True)
    client, [stored] = store()
    assert "mlflow-artifacts" in service.errors[str(run.dir)]
    assert (stored.info.status, stored.data.params["optimizer"]) == ("FINISHED", "adam")
    Path("outputs/mlflow-artifacts").unlink()
    step(service)
    assert "config.yaml" in files(client, stored)


def test_a_sweeps_jobs_share_one_parent_which_gets_the_page():
    sweep = make_sweep("optimizer=adam,sgd")
    jobs = [make_run(f"optimizer={name}", inside=sweep) for name in ("adam", "sgd")]
    failed = make_run(inside=sweep, status="failed", metrics={}, best=None, metric=None, data={})
    write(sweep.dir / "artifacts/compare.html", "")
    upload(jobs[0])
    client, runs = upload(jobs[1], failed, sweep)
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert [run.data.tags.get("mlflow.parentRunId") for run in runs].count(parent.info.run_id) == 3
    assert (parent.info.run_name, parent.info.status) == ("sweep optimizer=adam,sgd", "FINISHED")
    assert "compare.html" in files(client, parent)


@pytest.mark.parametrize("name", ["a b", "100%20", "x#y?z", "café (1)", "it's"])
def test_an_odd_path_holds_the_store_and_its_artifacts(name, project):
    client, [stored] = upload(make_run(inside=name, points=LOSS), output_dir=name)
    assert [path.name for path in project.iterdir()] == [name]
    assert stored.data.metrics == {"train/loss": 1.0}
    assert "config.yaml" in files(client, stored)
    assert len(list(Path(name, "mlflow-artifacts").rglob("config.yaml"))) == 1


def test_a_moved_output_folder_keeps_its_artifacts():
    upload(make_run())
    Path("outputs").rename("moved")
    client, runs = upload(make_run(inside="moved"), output_dir="moved")
    assert ["config.yaml" in files(client, stored) for stored in runs] == [True, True]
    assert not Path("outputs").exists()


def test_the_default_experiment_keeps_its_artifacts_beside_the_store():
    upload(make_run(), overrides=["tracking.experiment=Default"])
    assert list(Path("outputs/mlflow-artifacts").rglob("config.yaml"))


def test_a_store_deleted_during_a_run_is_rebuilt_in_full():
    run = make_run(points=LOSS[:2], status="running")
    service = watching(run)
    with run.owned():
        step(service)
        Path("outputs/mlflow.db").unlink()
        log(run, LOSS[2:])
        run.update(status="finished")
    step(service)
    assert len(history()) == 3
    assert any("'optimizer','adam'" in row for row in dump())


def test_a_blank_experiment_which_mlflow_would_refuse_is_refused_before_training():
    with pytest.raises(ConfigError, match=r"tracking\.experiment must be"):
        request("tracking.experiment= ")


def test_a_deleted_experiment_is_named_with_the_fix():
    client, [stored] = upload(make_run())
    client.delete_experiment(stored.info.experiment_id)
    service = watching(run := make_run())
    service.round(final=True)
    assert "was deleted. Restore it, or set tracking.experiment" in service.errors[str(run.dir)]


def test_one_damaged_folder_holds_up_no_other():
    bad, good = make_run(points=LOSS), make_run(points=LOSS)
    write(bad.dir / "summary.json", "{")
    service = watching(bad, good)
    service.round(final=True)
    assert "summary.json" in service.errors[str(bad.dir)]
    assert len(history()) == 3


@pytest.mark.slow
def test_a_damaged_cache_of_the_empty_store_is_replaced(monkeypatch, project):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project / "cache"))
    monkeypatch.setattr(embedded, "empty_store", embedded.empty_store.__wrapped__)
    whole = embedded.empty_store()
    [cached] = project.glob("cache/runner/*.db")
    cached.write_bytes(whole[: len(whole) // 2])
    upload(make_run(points=LOSS))
    assert len(history()) == 3
    assert cached.stat().st_size == len(whole)


def test_the_store_is_the_key_else_the_environment_else_the_output_folder(monkeypatch, project):
    assert tracking_uri(request().config) == f"sqlite:///{project}/outputs/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///ambient.db")
    assert tracking_uri(request().config) == "sqlite:///ambient.db"
    assert tracking_uri(request("tracking.uri=sqlite:///own.db").config) == "sqlite:///own.db"
    assert tracking_uri(request("tracking=none").config) is None


def test_a_run_is_found_past_the_first_page_of_experiments(monkeypatch):
    monkeypatch.setattr("runner.tracking.connection._PAGE", 2)
    connection = Connection(embedded_uri(Path("outputs")))
    client = connection.client()
    for time, name in enumerate("abcde", 1):
        client.create_run(connection.experiment(name), time, {"name": name})
    for name in "abcde":
        assert connection.search(f"tags.name = '{name}'").data.tags["name"] == name
    assert connection.search().data.tags["name"] == "e"
    assert max(map(len, connection._experiment_pages())) == 2


def experiment_of(run, overrides=()):
    client, runs = upload(run, overrides=overrides)
    [stored] = [each for each in runs if each.data.tags["runner.run_id"] == run.summary["run_id"]]
    return client.get_experiment(stored.info.experiment_id).name


def test_the_experiment_is_the_key_else_the_environments_else_runner(monkeypatch):
    assert experiment_of(make_run()) == "runner"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    assert experiment_of(make_run()) == "Default"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ambient")
    assert experiment_of(make_run()) == "ambient"
    assert experiment_of(make_run(), ["tracking.experiment=runner"]) == "runner"


def test_a_run_and_a_sweep_stay_in_their_experiment_when_the_environment_changes(monkeypatch):
    run, sweep = make_run(), make_sweep("seed=0,1")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "first")
    upload(run, make_run(inside=sweep))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "second")
    assert experiment_of(run) == experiment_of(make_run(inside=sweep, seed=1)) == "first"
