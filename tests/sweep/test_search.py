"""Random and TPE search."""

import math
import statistics
from pathlib import Path

import pytest
from fabricate import log

from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.runs.run import Run, Sweep
from runner.sweep.jobs import Jobs
from runner.sweep.search import Search
from runner.sweep.space import Space
from runner.training.stop import OUT_OF_TIME
from support import cli, store

RATES = "optimizer.learning_rate=tag(log,interval(1e-5,1))"


def search(*words):
    overrides, composer = parse([*words, "tracking=none"], sweep=True), Composer()
    settings = composer.sweep_settings(overrides)["search"]
    space = Space(composer, overrides, settings, Path.cwd())
    jobs = Jobs(Sweep.create(Path("outputs", str(len(list(Path().glob("*/*"))))), {}, {}))
    return jobs, Search(jobs, [], space, settings, space.seeds[1:])


def play(score, *words, **ending):
    """Run a search on a known function of the config. Returns each job's config."""
    jobs, queue = search(*words)
    while job := queue.take():
        value = score(job.request.config)
        record = {
            "status": "diverged" if math.isnan(value) else "finished",
            "metric": "val/score",
            "maximize": True,
            "best": {"metrics": {"val/score": 1.0 if math.isnan(value) else value}},
        }
        Run.create(jobs.folder(job), record | ending, {})
        queue.ended(job)
    assert len(queue) == 0
    return [job.request.config for job in jobs.all]


def decade(config):
    return math.log10(config["optimizer"]["learning_rate"])


def test_tpe_closes_in_on_the_optimum_and_random_search_does_not():
    def miss(kind):
        configs = play(lambda c: -abs(decade(c) + 4), f"search={kind}", RATES, "search.trials=40")
        assert len(configs) == 40
        return statistics.median(abs(decade(config) + 4) for config in configs[20:])

    assert miss("tpe") < 0.5 < miss("random")


def test_tpe_learns_from_trials_that_ran_out_of_time():
    ending = {"status": "interrupted", "reason": OUT_OF_TIME}
    configs = play(lambda c: -abs(decade(c) + 4), "search=tpe", RATES, "search.trials=40", **ending)
    assert statistics.median(abs(decade(config) + 4) for config in configs[20:]) < 0.5


def test_searches_with_the_same_corners_are_told_apart():
    def identity(axis):
        space = Space(Composer(), parse([axis], sweep=True), {"kind": "tpe"}, Path.cwd())
        return space.identity(space.checked_requests(), {"kind": "tpe"})

    axes = [RATES, "optimizer.learning_rate=1e-5,1e-3,1", "optimizer.learning_rate=1e-5,0.3,1"]
    assert len({identity(axis) for axis in [*axes, *axes]}) == 3


def test_a_diverged_trial_counts_as_the_worst_however_well_it_began():
    def score(config):
        return math.nan if decade(config) > -2.5 else 0.5 - 0.1 * abs(decade(config) + 4)

    configs = play(score, "search=tpe", RATES, "search.trials=40")
    assert sum(decade(config) > -2.5 for config in configs[20:]) <= 4  # At random, ten.


def test_a_small_space_is_tried_once_each_and_then_the_search_ends():
    configs = play(lambda _: 0.5, "search=tpe", "clip=none,norm", "clip.threshold=1,2,3")
    found = sorted((c["clip"]["kind"], c["clip"].get("threshold")) for c in configs)
    assert found == [("none", None), ("norm", 1), ("norm", 2), ("norm", 3)]


def test_whole_numbers_and_lists_can_be_searched():
    words = "train.batch_size=tag(log,int(interval(4,256)))", "model.hidden=choice([],[4,4])"
    configs = play(lambda _: 0.5, "search=random", *words, "search.trials=20")
    sizes = [config["train"]["batch_size"] for config in configs]
    assert 4 <= min(sizes) < 16 and 64 < max(sizes) <= 256
    assert {tuple(config["model"]["hidden"]) for config in configs} == {(), (4, 4)}


def test_an_interval_on_a_key_that_counts_draws_whole_numbers():
    words = "train.batch_size=interval(4,64)", "clip=norm", "clip.threshold=interval(1,9)"
    configs = play(lambda _: 0.5, "search=random", *words, "search.trials=5")
    assert {type(config["train"]["batch_size"]) for config in configs} == {int}
    assert all(config["clip"]["threshold"] % 1 for config in configs)


def test_seeds_are_repeated_and_not_searched():
    configs = play(decade, "search=random", RATES, "search.trials=3", "seed=4,5")
    assert [config["seed"] for config in configs] == [4, 5] * 3
    assert [decade(c) for c in configs[::2]] == [decade(c) for c in configs[1::2]]


def test_the_search_seed_decides_the_draws():
    draws = [
        [decade(c) for c in play(decade, "search=random", RATES, "search.trials=3", seed)]
        for seed in ("search.seed=0", "search.seed=0", "search.seed=1")
    ]
    assert draws[0] == draws[1] != draws[2]


@pytest.mark.parametrize("steps", [100, 1000, 7000])
@pytest.mark.parametrize(("offset", "pruned_at"), [(-0.01, None), (0.01, 0.1)])
def test_pruning_compares_equal_shares_of_runs_of_any_length(steps, offset, pruned_at):
    """Each trial's loss is 1 − share + its offset, and the finished ones' median offset is 0."""
    jobs, queue = search("search=random", RATES, "search.prune=true")
    for length, every, own in [(1000, 100, -0.1), (360, 18, 0), (5000, 125, 0.2)]:
        job = queue.take()
        record = {"status": "finished", "steps": length, "metric": "val/loss", "maximize": False}
        run = Run.create(jobs.folder(job), record | {"best": {"metrics": {"val/loss": own}}}, {})
        log(run, [(s, "val/loss", 1 - s / length + own) for s in range(every, length + 1, every)])
        queue.ended(job)
    job = queue.take()
    behind = (
        step / steps
        for step in range(steps // 50, steps + 1, steps // 50)
        if queue.should_prune(job, step, steps, 1 - step / steps + offset)
    )
    assert next(behind, None) == pruned_at


@pytest.mark.exhaustive
def test_a_pruning_search_killed_and_resumed_ends_as_an_unbroken_one(
    background, workers_in_threads, uploads_in_process
):
    words = ["-m", "search=tpe", RATES, "search.prune=true", "search.trials=12", "search.startup=4"]
    words += ["search.metric=val/loss", "model.hidden=[8]", "train.steps=300", "sweep.workers=1"]
    process = background("train", *words, "name=killed")
    process.wait_until(lambda: Run.holds(Path("outputs/killed/0005")))
    process.kill_and_see_every_child_end()
    assert len(Sweep("outputs/killed").runs()) < 12
    assert cli("resume", "killed").code == 0
    assert cli("train", *words, "name=unbroken", "tracking=none").code == 0

    killed, unbroken = (
        [run.summary for run in Sweep(f"outputs/{name}").runs()] for name in ("killed", "unbroken")
    )
    for key in ("status", "step", "weights_sha256"):
        assert [summary[key] for summary in killed] == [summary[key] for summary in unbroken]
    tracked = [run.data.tags["runner.run_id"] for run in store()[1]]
    ids = [summary["run_id"] for summary in (*killed, Sweep("outputs/killed").summary)]
    assert len(ids) == 13
    assert sorted(tracked) == sorted(ids)

    # Each verdict, worked out again: the trial's best so far, against the finished ones' median.
    curves = []
    assert any(summary["status"] == "pruned" for summary in unbroken)
    for run in Sweep("outputs/unbroken").runs():
        rows = run.table("metrics").read().to_pylist()
        curve = {row["step"]: row["value"] for row in rows if row["name"] == "val/loss"}
        behind = [
            step
            for step in curve
            if len(curves) >= 3
            and min(v for s, v in curve.items() if s <= step)
            > statistics.median(other[step] for other in curves)
        ]
        assert run.summary["step"] == min(behind, default=300)
        curves += [curve] if run.summary["status"] == "finished" else []
