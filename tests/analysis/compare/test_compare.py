import csv
import json
import math
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fabricate import DIGITS, make_run, make_seeds, make_sweep
from scipy import stats

from runner.analysis.compare.runs import conclude_sweep
from runner.runs.run import Run
from runner.store.folder import folder_name
from support import cli, write

GOOD, POOR = [0.95, 0.97, 0.96], [0.70, 0.73, 0.69]
UNBUILT = {"status": "failed", "metrics": {}, "best": None, "data": {}, "metric": None}


def ranked(*words):
    result = cli("compare", "--json", *words)
    assert result.code == 0, result.err
    return json.loads(result.out, parse_constant=pytest.fail)


def labels(*words):
    return [" ".join(row["overrides"]) for row in ranked(*words)]


def test_seeds_are_grouped_and_ranked_by_their_best_checkpoints():
    make_seeds("optimizer=sgd", scores=POOR)
    make_seeds("optimizer=adam", scores=GOOD)
    best, other = ranked()
    assert (best["overrides"], best["runs"], best["diverged"]) == (["optimizer=adam"], 3, 0)
    assert (best["mean"], best["std"], best["final"]) == pytest.approx((0.96, 0.01, 0.95))
    assert best["interval"] == pytest.approx(stats.t.interval(0.95, 2, 0.96, stats.sem(GOOD)))
    assert other["p_value"] == pytest.approx(stats.ttest_rel(POOR, GOOD).pvalue)
    assert (best["tied_with_best"], other["tied_with_best"]) == (True, False)
    assert "optimizer=adam wins, with 95% confidence" in cli("compare").out


@pytest.mark.parametrize(
    ("rival", "verdict"),
    [([0.96, 0.95, 0.96], "can't tell it from 1 other"), ([0.1], "one seed can't tell")],
)
def test_it_says_when_the_seeds_cannot_tell(rival, verdict):
    make_seeds("optimizer=adam", scores=GOOD)
    make_seeds("optimizer=sgd", scores=rival)
    assert [row["tied_with_best"] for row in ranked()] == [True, True]
    out = cli("compare").out
    assert verdict in out
    assert "win" not in out


def test_a_loss_that_only_one_comparison_would_prove_is_called_likely():
    make_seeds("optimizer=adam", scores=GOOD)
    make_seeds("optimizer=sgd", scores=[0.96, 0.95, 0.96])
    make_seeds("optimizer=lion", scores=[0.88, 0.94, 0.91])
    last = ranked()[-1]
    assert (0.025 < last["p_value"] < 0.05, last["tied_with_best"]) == (True, True)
    assert "likely worse" in cli("compare").out


def test_only_settings_that_differ_and_follow_from_no_other_are_shown():
    make_run("optimizer=sgd", "name=a", "log.every=7", score=0.9)
    make_run("clip=global_norm", "clip.threshold=2", score=0.8)
    make_run("clip=global_norm", "clip.threshold=3", "tracking=none", score=0.7)
    assert labels() == [
        "optimizer=sgd clip=none",
        "optimizer=adam clip=global_norm clip.threshold=2.0",
        "optimizer=adam clip=global_norm clip.threshold=3.0",
    ]


def test_settings_that_a_preset_changed_are_shown():
    make_run(score=0.9)
    make_run("experiment=clip_demo", score=0.8)
    assert "model.hidden=[64,64] optimizer=adam" in labels()[0]


def test_a_repeated_run_is_not_counted_as_another_seed():
    make_run("clip=norm", "clip.threshold=1")
    make_run("clip=norm", "clip.threshold=1.0")
    make_run("clip=norm", status="interrupted", score=0.2)
    [row] = ranked()
    assert (row["runs"], row["mean"], row["std"]) == (1, 0.9, None)
    assert "repeats" in cli("compare").err


@pytest.mark.parametrize("metric", ["val/accuracy", "val/loss"])
def test_diverged_and_nan_rank_last_whatever_they_scored_before(metric):
    make_run("optimizer=sgd", score=0.99, status="diverged")
    make_run("optimizer=lion", score=math.nan)
    make_run("optimizer=adamw", score=0.99)
    make_run("optimizer=adamw", score=0.99, seed=1, status="diverged")
    make_run("optimizer=nadam", score=0.98, status="pruned")
    make_seeds("optimizer=adam", scores=POOR)
    rows = ranked("--metric", metric)
    names = [row["overrides"][0].removeprefix("optimizer=") for row in rows]
    assert (names[:3], set(names[3:])) == (["adam", "nadam", "adamw"], {"sgd", "lion"})
    assert [row["mean"] for row in rows[3:]] == [None, None]
    assert (rows[2]["runs"], rows[2]["diverged"], rows[1]["note"]) == (2, 1, "1 pruned")
    assert [row["tied_with_best"] for row in rows] == [True, False, False, False, False]


def test_an_unfinished_seed_does_not_drag_down_the_mean():
    make_seeds(scores=GOOD)
    make_run(seed=9, score=0.1, status="interrupted")
    [row] = ranked()
    assert (row["runs"], row["scored"], row["mean"]) == (4, 3, pytest.approx(0.96))


@pytest.mark.slow
def test_a_job_that_failed_to_build_counts_against_its_configuration(train):
    settings = "train.steps=4", "compile=eager"
    train(*settings)
    make_run(*settings, seed=1, **UNBUILT)
    make_run(*settings, "optimizer=sgd", **UNBUILT)
    rows = [(row["overrides"], row["runs"], row["note"]) for row in ranked()]
    assert rows == [(["optimizer=adam"], 2, "1 failed"), (["optimizer=sgd"], 1, "1 failed")]
    assert cli("compare").err == ""


@pytest.mark.parametrize(
    ("overrides", "summary", "metric", "flag"),
    [
        ([], {"data": {"x_train": "other"}}, "val/accuracy", "different data"),
        ([], {"data": DIGITS | {"x_val": "given"}}, "val/accuracy", "different splits"),
        ([], {"grouped": True}, "val/accuracy", "different splits"),
        (["data.split_seed=1"], {}, "val/accuracy", "different splits"),
        (["data.val_fraction=0.5"], {}, "val/accuracy", "different splits"),
        (["loss=cross_entropy"], {}, "val/loss", "different losses"),
    ],
)
def test_runs_that_measure_different_things_are_ranked_apart(overrides, summary, metric, flag):
    make_seeds(scores=GOOD)
    make_seeds(*overrides, scores=POOR, **summary)
    first, second = ranked("--metric", metric)
    assert (first["rank"], second["rank"], second["difference"]) == (1, 1, None)
    assert first["scope"] != second["scope"]
    assert flag in cli("compare", "--metric", metric, "--html", "page.html").err
    assert flag in Path("page.html").read_text()


def test_a_way_of_splitting_that_changed_nothing_does_not_part_runs():
    make_run("data.group_duplicates=false", score=0.8)
    make_run(grouped=False)
    assert [row["rank"] for row in ranked()] == [1, 2]


def test_accuracy_ranks_different_losses_together_with_a_warning():
    make_run("loss=cross_entropy", score=0.8)
    make_run("loss=cross_entropy", "loss.label_smoothing=0.1", score=0.9)
    assert [row["rank"] for row in ranked()] == [1, 2]
    assert "different losses" in cli("compare").err


def test_a_metric_of_unknown_direction_needs_a_flag():
    make_run("optimizer=sgd", metrics={"grad/norm": 2.0, "test/accuracy": 0.5})
    make_run("optimizer=adam", metrics={"grad/norm": 1.0, "test/accuracy": 0.4})
    assert labels("--metric", "test/accuracy")[0] == "optimizer=sgd"
    assert "--maximize or --minimize" in cli("compare", "--metric", "grad/norm").err
    assert labels("--metric", "grad/norm", "--minimize")[0] == "optimizer=adam"
    assert labels("--metric", "grad/norm", "--maximize")[0] == "optimizer=sgd"


@pytest.mark.parametrize("name", ["frechet", "chamfer", "kl", "reconstruction", "perplexity"])
def test_a_tasks_own_measure_of_error_is_better_when_lower(name):
    make_run("optimizer=sgd", metrics={f"test/{name}": 2.0, "test/return": 2.0})
    make_run("optimizer=adam", metrics={f"test/{name}": 1.0, "test/return": 1.0})
    assert labels("--metric", f"test/{name}")[0] == "optimizer=adam"
    assert labels("--metric", "test/return")[0] == "optimizer=sgd"


def test_each_further_metric_gets_a_column():
    make_seeds("optimizer=adam", scores=GOOD)
    make_seeds("optimizer=sgd", scores=POOR)
    words = ["--metric", "val/accuracy", "--metric", "val/loss"]
    losses = [1 - np.mean(scores) for scores in (GOOD, POOR)]
    rows = ranked(*words, "--csv", "table.csv", "--html", "page.html")
    assert [row["metric"] for row in rows] == ["val/accuracy"] * 2
    assert [row["metrics"]["val/loss"] for row in rows] == pytest.approx(losses)
    with Path("table.csv").open(newline="") as file:
        assert [float(row["val/loss"]) for row in csv.DictReader(file)] == pytest.approx(losses)
    for text in (cli("compare", *words).out, Path("page.html").read_text()):
        assert "0.9600" in text and "0.04000" in text
    assert "Did you mean val/loss?" in cli("compare", *words, "--metric", "val/los").err


def test_the_test_scores_of_the_best_and_the_last_checkpoint_are_kept_apart():
    best = {"step": 50, "metrics": {"val/accuracy": 0.9, "test/accuracy": 0.94}}
    make_run("optimizer=adam", best=best, metrics={"val/accuracy": 0.7})
    assert [(r["mean"], r["final"]) for r in ranked("--metric", "test/accuracy")] == [(0.94, None)]
    make_run("optimizer=sgd", best=best, metrics={"test/accuracy": 0.76})
    assert [row["final"] for row in ranked("--metric", "test/accuracy")] == [None, 0.76]


def table(columns, **parts):
    described = {f"column {name!r}": f"200 numbers, sha256 {name}" for name in columns}
    return described | {"x_train": str(columns), "y_train": "sha256 1", "y_val": "sha256 2"} | parts


@pytest.mark.parametrize("paths", [("a.csv", "b.csv"), ("same.csv", "same.csv")])
def test_runs_on_different_tables_get_short_headings_that_differ(paths):
    for number, path in enumerate(paths):
        data = table([f"feature_{number}_{i}" for i in range(300)], y_train=f"sha256 {number}")
        make_run("data=csv", f"data.path={path}", "data.target=y", data=data)
    headings = {line for line in cli("compare").out.splitlines() if "higher is better" in line}
    assert [len(heading) < 80 for heading in headings] == [True, True]


def test_runs_on_other_columns_of_one_table_are_ranked_together():
    settings = ["data=csv", "data.path=/tables/a.csv", "data.target=y"]
    make_run(*settings, data=table("ab"), score=0.9)
    make_run(*settings, "data.exclude=[b]", data=table("a"), score=0.8)
    assert labels() == ["data.exclude=null", "data.exclude=[b]"]
    make_run(*settings, data=table("abc"), score=0.95)  # The file has gained a column.
    assert [(row["rank"], row["mean"]) for row in ranked()] == [(1, 0.95), (2, 0.9), (3, 0.8)]


@pytest.mark.parametrize("main", ["val/accuracy", "val/loss"])
def test_an_own_task_is_ranked_with_a_baseline_on_the_same_data(main):
    write("conf/task/mine.yaml", "_target_: mine.Mine\nnoise: 1.0")
    make_seeds(scores=POOR)
    make_seeds("task=mine", scores=GOOD, metric=main, maximize=main != "val/loss")
    assert labels() == ["task=mine", "task=supervised"]
    assert ranked()[1]["p_value"] == pytest.approx(stats.ttest_rel(POOR, GOOD).pvalue)
    assert [row["rank"] for row in ranked("--metric", "val/loss")] == [1, 1]


def test_tasks_with_no_metric_in_common_each_keep_their_own():
    make_seeds(scores=GOOD)
    own = {"val/loss": 20.0}
    make_run("task=vae", metric="val/loss", maximize=False, metrics=own, best=None)
    assert [row["metric"] for row in ranked()] == ["val/accuracy", "val/loss"]


def test_a_compiled_accuracy_that_ignores_weights_is_not_ranked_with_a_weighted_one():
    make_run(score=0.9)
    both = {"val/accuracy": 0.88, "val/runner_accuracy": 0.9}
    make_run("model=cnn", metric="val/runner_accuracy", metrics=both, best=None)
    assert [(row["rank"], row["mean"]) for row in ranked()] == [(1, 0.9)] * 2
    assert [row["rank"] for row in ranked("--metric", "val/accuracy")] == [1, 1]
    assert "different metrics" in cli("compare").err


def test_losses_of_scaled_and_unscaled_targets_are_not_ranked_together():
    for normalize, loss in (("true", 0.5), ("false", 40.0)):
        make_run(
            f"data.normalize={normalize}", metrics={"val/loss": loss, "val/rmse": 1}, best=None
        )
    assert [row["rank"] for row in ranked("--metric", "val/loss")] == [1, 1]
    assert [row["rank"] for row in ranked("--metric", "val/rmse")] == [1, 2]


def test_a_score_stands_beside_that_of_guessing_and_the_overlap_with_training():
    known = {"baseline": {"val/accuracy": 0.99}, "overlap": {"val": 0.4}}
    make_run("optimizer=adam", score=0.995)  # As an older run, which recorded neither.
    make_run("optimizer=sgd", score=0.99, **known)
    assert [(row["baseline"], row["overlap"], row["note"]) for row in ranked()] == [
        (0.99, 0.4, ""),
        (0.99, 0.4, "no better than guessing"),
    ]
    for text in (cli("compare").out, cli("runs").out):
        assert "guessing scores 0.99" in text and "40% of val is also in training" in text


def test_only_what_is_named_is_compared_and_each_run_once():
    sweep = make_sweep()
    job, _ = make_seeds(scores=GOOD[:2], inside=sweep)
    make_run("optimizer=sgd")
    assert [row["runs"] for row in ranked(sweep.dir.name, job.dir)] == [2]


def test_a_damaged_run_is_named_and_passed_over():
    runs = make_seeds(scores=GOOD)
    write(runs[0].dir / "summary.json", "{")
    write(runs[1].dir / "metrics/000000.parquet", "")
    assert ranked()[0]["runs"] == 2
    result = cli("compare", "--html", "page.html")
    assert result.code == 0
    assert [str(run.dir) in result.err for run in runs] == [True, True, False]


def test_text_stays_text_in_the_csv_and_numbers_stay_numbers():
    values = ["=1+1", "@SUM(A1)", "-1+1", " =1", 'a,"b"']
    for index, value in enumerate(values):
        make_seeds("optimizer=adamw", f"no_decay={value}", scores=np.array(GOOD) - index / 10)
    assert cli("compare", "--csv", "deep/table.csv").code == 0
    with Path("deep/table.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [r["no_decay"] for r in rows] == ["'=1+1", "'@SUM(A1)", "'-1+1", "' =1", 'a,"b"']
    assert float(rows[1]["difference"]) == pytest.approx(-0.1)
    assert float(rows[0]["interval_low"]) == pytest.approx(ranked()[0]["interval"][0])


def test_a_run_named_like_a_formula_is_found_and_stays_text():
    make_run("name==1+1").dir.rename(Path("outputs", folder_name("=1+1")))
    assert cli("compare", "=1+1", "--csv", "table.csv").code == 0
    with Path("table.csv").open(newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=1+1"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--metric", "val/acuracy"], "Did you mean val/accuracy?"),
        (["nothing"], "There is no run 'nothing'"),
        (["--output-dir", "empty"], "There are no runs"),
        (["--html", "outputs"], "Can't write outputs"),
        (["--csv", "."], "Can't write ."),
    ],
)
def test_bad_input_is_refused_with_the_fix(words, message):
    make_run()
    result = cli("compare", *words)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


@pytest.mark.slow
def test_neither_tensorflow_nor_mlflow_is_imported():
    make_run(points=[(1, "train/loss", 1.0)])
    script = (
        "import sys; from runner.cli import main; assert main(['compare', '--html', 'a']) == 0;"
        "assert not {'tensorflow', 'keras', 'mlflow', 'pandas'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_sweep_ends_with_a_command_that_repeats_its_winner(train):
    sweep = make_sweep()
    for rate in (1e-6, 0.01):
        run = train("train.steps=20", "compile=graph", f"optimizer.learning_rate={rate}")
        winner = Run(run.dir.rename(sweep.dir / run.dir.name))
    [line] = [line for line in conclude_sweep(sweep).splitlines() if "runner train" in line]
    again = train(*shlex.split(line)[2:])
    assert again.summary["weights_sha256"] == winner.summary["weights_sha256"]
    assert "grad/norm" in (sweep.dir / "artifacts/compare.html").read_text()


def test_a_search_is_ranked_by_its_own_metric():
    sweep = make_sweep(metric="val/loss")
    make_run(inside=sweep)
    assert conclude_sweep(sweep).startswith("val/loss, lower is better")
    assert ranked(sweep.dir)[0]["metric"] == "val/loss"


def test_a_sweep_without_a_single_score_still_ends():
    sweep = make_sweep()
    assert "can't be ranked" in conclude_sweep(sweep)
    make_run(inside=sweep, **UNBUILT)
    make_run("optimizer=sgd", inside=sweep, **UNBUILT)
    ending = conclude_sweep(sweep)
    assert "1 failed" in ending
    assert "no ranking" in ending
    assert "runner train" not in ending


def test_lengthening_a_sweep_does_not_part_a_diverged_seed_from_its_configuration():
    sweep = make_sweep(changes=["train.steps=80", "threads=1"])
    make_seeds("clip=none", "train.steps=80", "threads=1", scores=GOOD[:2], inside=sweep)
    make_run("clip=none", "train.steps=40", seed=2, status="diverged", inside=sweep)
    make_seeds("clip=norm", "train.steps=80", scores=POOR, inside=sweep)
    assert [(row["runs"], row["diverged"]) for row in ranked()] == [(3, 0), (3, 1)]
    assert "clip=none scores better where it finishes, but 1 diverged" in cli("compare").out


def test_jobs_that_failed_or_have_not_begun_are_pointed_out():
    sweep = make_sweep(status="interrupted", jobs=9)
    make_seeds("clip=none", scores=GOOD, inside=sweep)
    make_seeds("clip=norm", scores=POOR, inside=sweep)
    make_run("clip=norm", seed=3, status="failed", inside=sweep)
    result = cli("compare")
    assert "--retry-failed" in result.out
    assert "2 of the jobs" in result.out + result.err


def test_the_winners_command_keeps_its_flags_and_sheds_a_presets_name():
    write("conf/experiment/p.yaml", "# @package _global_\nname: study")
    make_run("experiment=p", flags=["--config-dir=conf"])
    assert ranked()[0]["command"] == "runner train --config-dir=conf experiment=p seed=0 name=null"


def test_a_command_with_a_hidden_password_can_still_be_split():
    make_run("tracking.uri=http://127.0.0.1/?password=hunter2")
    line = next(line for line in cli("compare").out.splitlines() if "runner train" in line)
    assert "tracking.uri=http://127.0.0.1/?password=***" in shlex.split(line)
