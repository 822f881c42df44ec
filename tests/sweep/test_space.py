"""What a typed sweep expands to, and what is refused. None of this starts a worker."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import choices, cli, request, write

RATE = "optimizer.learning_rate"


def jobs(*overrides):
    result = cli("train", "-m", "--dry-run", *overrides)
    assert result.code == 0, result.err
    assert not Path("outputs").exists()
    return [shlex.split(line)[2:] for line in result.out.splitlines()]


def values(override):
    key = override.partition("=")[0]
    found = []
    for job in jobs(override):
        node = request(*job).config
        for part in key.split("."):
            node = node[part]
        found.append(node)
    return found


def test_a_key_that_a_choice_lacks_is_dropped_and_duplicates_run_once():
    assert jobs("clip=none,global_norm", "clip.threshold=0.5,1,1.0") == [
        ["clip=none"],
        ["clip=global_norm", "clip.threshold=0.5"],
        ["clip=global_norm", "clip.threshold=1"],
    ]


def test_a_key_of_a_transform_is_dropped_where_the_transform_is_absent():
    assert len(jobs("transforms=[],[noise]", "transforms.noise.stddev=0.1,0.2")) == 3


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("seed=range(3)", [0, 1, 2]),
        ("seed=range(10,0,-4)", [10, 6, 2]),
        ("seed=sort(3,1,2)", [1, 2, 3]),
        ("seed=choice(4,5)", [4, 5]),
        ("model.dropout=range(0.1,0.35,0.1)", [0.1, 0.2, 0.3]),
        ("model.hidden=[],[8],[8,4]", [[], [8], [8, 4]]),
        ("average.decay=null,0.9", [None, 0.9]),
        ("model.batch_norm=true,false", [True, False]),
        (f"{RATE}=logspace(1e-3,10,5)", [0.001, 0.01, 0.1, 1, 10]),
        ("train.batch_size=logspace(8,64,4)", [8, 16, 32, 64]),
    ],
)
def test_hydras_sweep_syntax_gives_commands_that_repeat_each_value(override, expected):
    assert values(override) == expected


def test_logspace_agrees_with_numpy():
    assert values(f"{RATE}=logspace(1e-5,1,11)") == pytest.approx(np.logspace(-5, 0, 11), rel=1e-3)


@pytest.mark.slow
def test_a_shuffled_sweep_is_the_same_every_time():
    shuffled = values("seed=shuffle(range(8))")
    assert shuffled == values("seed=shuffle(range(8))") != sorted(shuffled) == list(range(8))


def test_glob_picks_among_a_groups_choices():
    expected = [name for name in choices("optimizer") if name.startswith("ada") and name != "adam"]
    assert jobs("optimizer=glob(ada*,exclude=adam)") == [[f"optimizer={n}"] for n in expected]


@pytest.mark.slow
def test_paths_and_patterns_are_swept_as_they_are_typed():
    names = ["a(1).npz", "é~#.npz", "x,y.npz"]
    for name in names:
        np.savez(name, x_train=np.eye(20), y_train=np.arange(20) % 2)
    paths = [[f"data.path={name}"] for name in names]
    assert [job[1:] for job in jobs("data=npz", "data.path=a(1).npz,é~#.npz")] == paths[:2]
    assert [job[1:] for job in jobs("data=npz", "data.path=x,y.npz")] == paths[2:]
    assert sorted(job[1:] for job in jobs("data=npz", "data.path=glob(*.npz)")) == sorted(paths)
    patterns = [job[1] for job in jobs("clip=norm", "clip.match=s{1,2}e,bias$")]
    assert patterns == ["clip.match=s{1,2}e", "clip.match=bias$"]


def test_a_preset_can_hold_the_axes_and_the_command_line_beats_it():
    write(
        "conf/experiment/study.yaml",
        "# @package _global_\nname: study\nhydra:\n  sweeper:\n    params:\n"
        "      optimizer: adam,sgd\n      seed: range(3)\n",
    )
    assert len(jobs("experiment=study")) == 6
    assert jobs("experiment=study", "seed=7") == [
        [f"optimizer={name}", "experiment=study", "seed=7", "name=null"] for name in ("adam", "sgd")
    ]


def test_a_job_carries_neither_the_sweeps_name_nor_its_settings():
    assert jobs("seed=0,1", "name=a,b", "sweep.workers=2") == [["seed=0"], ["seed=1"]]
    assert not {"search", "sweep"} & request().config.keys()


def test_a_dry_run_of_a_search_describes_its_space():
    result = cli("train", "-m", "--dry-run", "search=tpe", "model.dropout=interval(0,1)")
    assert result.out.split() == [
        "30",
        "trials",
        "of",
        "search=tpe",
        "over:",
        "model.dropout",
        "0",
        "to",
        "1",
    ]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("search=tpe", "Add -m"),
        ("sweep.workers=2", "Add -m"),
        ("-m clip.threshold=1,2", "clip=none has no key threshold"),
        ("-m clip=norm clip.threshold=1,0", "above 0"),
        ("-m optimizer=adam,sdg", "Did you mean sgd"),
        ("-m lr=1,2", RATE),
        ("-m seed=0,1 search.trials=5", "search=grid has no key trials"),
        ("-m seed=0,1 sweep.workers=0", "sweep.workers must be"),
        ("-m sweep.workers=1,2", "takes one value"),
        ("-m tracking=none,mlflow", "takes one value"),
        ("-m seed=0,1 sweep.address=auto", "Add sweep.engine=ray"),
        ("-m seed=range(1000000000)", "over 10,000 values"),
        ("-m seed=range(200) train.steps=range(200)", "40,000 jobs"),
        ("-m seed=range(0)", "no value"),
        ("-m seed=range(0,5,0)", "step other than 0"),
        ("-m seed=glob(*)", "config groups and paths"),
        ("-m optimizer=glob(z*)", "matches nothing"),
        (f"-m {RATE}=logspace(-5,0,11)", "logspace(1e-5,1,11)"),
        (f"-m {RATE}=interval(0,1)", "Add search=tpe"),
        (f"-m {RATE}=tag(log,range(1,5))", "needs an interval"),
        (f"-m search=tpe {RATE}=tag(log,interval(0,1))", "both above 0"),
        ("-m search=tpe model.dropout=interval(0,2)", "model.dropout must be"),
        ("-m search=tpe seed=0,1", "nothing to search"),
        ("-m search=tpe clip=none,norm search.metric=a checkpoint.metric=b", "Drop checkpoint"),
        ("-m seed=0,1 strategy=multi_worker", "one process"),
        ("-m data=npz data.path=gone.npz,lost.npz sweep.workers=1", "gone.npz"),
        ("-m seed=0,1 hydra/launcher=jobli", "joblib"),
        ("-m seed=0,1 hydra.verbose=true", "Add hydra/launcher"),
        ("-m seed=0,1 hydra/launcher=joblib hydra.sweep.dir=x", "under output_dir"),
        ("-m seed=0,1 hydra/launcher=joblib sweep.engine=ray", "not both"),
        ("-m clip=none,norm hydra/launcher=joblib search=tpe search.prune=true", "can't prune"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(words, advice):
    result = cli("train", *words.split())
    assert result.code == 2
    assert advice in result.err
    assert not Path("outputs").exists()


@pytest.mark.slow
def test_a_dry_run_does_not_import_tensorflow():
    code = (
        "import sys; from runner.cli import main; "
        "assert main(['train', '-m', 'seed=0,1', '--dry-run']) == 0; "
        "assert not {'tensorflow', 'mlflow', 'optuna', 'ray'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_listed_job_keeps_the_flags_that_chose_its_config():
    write("other/mine.yaml", "defaults: [config, _self_]\nmodel: {hidden: [8]}")
    first, _ = jobs("-cd", "other", "-cn", "mine", "seed=0,1")
    assert "- 8" in cli("train", *first, "--cfg", "job").out
