"""Which jobs may share a compiled program."""

import pytest

from runner.experiment.sharing import builds_alike, program_key
from support import Launcher, cli, request, write


def share(key, *fixed):
    first, second = (program_key(request(*fixed, f"{key}={v}").config) for v in (1, 2))
    return first == second


@pytest.mark.parametrize(
    "key",
    ["seed", "threads", "clip.threshold", "optimizer.learning_rate", "roles.a.clip.threshold"],
)
def test_numbers_that_variables_hold_share_a_program(key):
    assert share(key, "clip=norm")


def test_a_key_that_only_ends_like_a_setting_compiles_anew():
    assert not share("transforms.my_clip.threshold", "transforms.my_clip=norm")
    write("conf/model/mine.yaml", "_target_: mine.build\ngrad_clip:\n  threshold: 1\n")
    assert not share("model.grad_clip.threshold", "model=mine")


def test_a_users_clip_compiles_anew_for_each_threshold():
    write("conf/clip/mine.yaml", "_target_: mine.Clip\nthreshold: 1\n")
    assert not share("clip.threshold", "clip=mine")
    assert share("optimizer.learning_rate", "clip=mine")


@pytest.mark.slow
def test_a_job_that_takes_a_kept_start_equals_one_that_is_built(train):
    common = ["clip=global_norm", "schedule=cosine", "train.steps=6", "compile=graph"]
    job = [*common, "optimizer.learning_rate=0.02", "clip.threshold=0.1", "tracking=none"]
    built = Launcher().train(request(*job))
    for earlier in ("seed=0", "train.steps=9", "seed=1"):
        train(*common, earlier)
    kept = train(*job)
    assert kept.summary["weights_sha256"] == built.summary["weights_sha256"]
    assert kept.config == built.config


def test_a_model_from_a_file_or_a_run_is_built_for_every_job():
    assert builds_alike(request("data=npz", "data.path=a.npz").config)
    assert not builds_alike(request("model=file", "model.path=net.py:build").config)
    resumed = request().config
    assert not builds_alike(resumed | {"model": resumed["model"] | {"_run_": "outputs/a"}})


def test_a_dry_run_of_one_job_reads_its_data():
    result = cli("train", "--dry-run", "data=npz", "data.path=gone.npz")
    assert result.code == 2
    assert "gone.npz" in result.err
