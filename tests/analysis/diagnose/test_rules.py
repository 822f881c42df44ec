"""The rules on made-up traces, where the right answer is known exactly."""

import re

import numpy as np
import pytest

from runner.analysis.diagnose import page, report
from runner.analysis.diagnose.examine import examine
from runner.runs.run import to_yaml
from runner.training.divergence import find_divergence
from support import cli, request, write

TWO = ("/actor", "/critic")


def at(step, value):
    """Sets a column from a step on, if `value` is a list, and else at that step alone."""

    def change(values):
        values[step - 1 : None if isinstance(value, list) else step] = value

    return change


def found(result):
    return [(one["kind"], one["severity"], one["step"]) for one in result["findings"]]


def layers(grads, ratio=1e-3, role=""):
    metrics = lambda grad: {"grad_norm": grad, "weight_norm": 5, "update_ratio": ratio}  # noqa: E731
    return [
        (step, f"layer/dense_{index}/kernel/{name}{role}", value)
        for step in range(100, 1001, 100)
        for index, grad in enumerate(grads)
        for name, value in metrics(grad).items()
    ]


def test_the_threshold_table_counts_the_norms_above_each(recorded, diagnose):
    norms = np.arange(1, 1001) / 100
    run = recorded("clip=global_norm", "clip.threshold=3", changes={"grad/norm": norms})
    spread = diagnose(run)["norms"]["grad/norm"]
    assert spread["quantiles"]["median"] == pytest.approx(5.005)
    assert [row["threshold"] for row in spread["thresholds"] if row["in_use"]] == [3]
    assert len(spread["thresholds"]) > 3
    for row in spread["thresholds"]:
        assert row["clipped"] == pytest.approx(np.mean(norms > row["threshold"]))


def test_a_divergence_is_dated_from_where_the_norm_began_to_rise(recorded, diagnose):
    def blow_up(values):
        values[599:610], values[610:] = 10.0 ** np.arange(1, 12), np.nan

    changes = {"grad/norm": blow_up, "train/loss": at(611, [np.nan]), "grad/skipped": at(611, [1])}
    run = recorded(changes=changes, status="diverged")
    assert found(diagnose(run)) == [("divergence", "warning", 600)]


def test_divergence_is_found_from_two_arrays():
    loss, norm = np.linspace(2, 0.1, 300), np.ones(300)
    flags = {"minimises": True, "scaled": False, "stopped": False}
    assert find_divergence(loss, norm, **flags) is None
    loss[200:], norm[200:205] = 2.3, 50
    assert find_divergence(loss, norm, **flags).onset == 200
    assert find_divergence(loss, norm, **flags | {"minimises": False}) is None


def test_a_lucky_first_loss_is_no_divergence_but_one_that_never_comes_back_is():
    noisy, norm = np.random.default_rng(0).exponential(0.3, 400), np.ones(400)
    options = {"minimises": True, "scaled": False, "stopped": False}
    assert not find_divergence(np.r_[0.01, noisy[1:]], norm, **options)
    assert find_divergence(np.r_[0.01, 0.01, 1 + noisy[2:]], norm, **options)


@pytest.mark.parametrize(
    ("peak", "last_norm", "diverged"), [(9, 0.2, True), (3, 0.2, False), (9, 1, False)]
)
def test_a_small_leap_that_the_loss_only_undoes_is_a_divergence_if_the_gradient_died(
    peak, last_norm, diverged
):
    """A high rate kills a new model's units. A new optimizer only jolts a trained model."""
    loss, norm = np.r_[1, peak, peak, np.ones(197)], np.r_[1, 30, 30, np.full(197, last_norm)]
    found = find_divergence(loss, norm, minimises=True, scaled=False, stopped=False)
    assert (found and found.onset) == (1 if diverged else None)


def test_the_role_that_diverged_first_is_blamed_first(recorded, diagnose):
    changes = {"grad/norm/actor": at(700, [1e9]), "grad/norm/critic": at(650, [1e9])}
    first, second = diagnose(recorded(roles=TWO, changes=changes))["findings"]
    assert [(one["role"], one["step"]) for one in (first, second)] == [
        ("critic", 650),
        ("actor", 700),
    ]
    assert all(override.startswith("roles.critic.") for override in first["try"])


def test_a_lasting_rise_is_no_spike_but_a_single_step_is(recorded, diagnose):
    assert found(diagnose(recorded(changes={"grad/norm": at(510, [100])}))) == []
    spike = {"grad/norm": at(510, 100), "grad/norm_clipped": at(510, 100)}
    assert found(diagnose(recorded(changes=spike))) == [("spike", "warning", 510)]


def test_a_spike_that_the_clip_held_back_is_only_a_note(recorded, diagnose):
    run = recorded("clip=zscore", changes={"grad/norm": at(510, 100), "grad/clipped": at(510, 1)})
    assert found(diagnose(run)) == [("spike", "info", 510)]


def test_steps_without_an_update_and_losses_that_rise_alarm_nobody(recorded, diagnose):
    idle = np.arange(1000) % 4 != 0
    changes = {
        "grad/updates/actor": ~idle,
        "grad/norm/actor": np.where(idle, np.nan, 1),
        "train/loss/actor": np.where(idle, np.nan, -1),
        "train/loss/critic": np.linspace(0.01, 50, 1000),
    }
    run = recorded(roles=TWO, changes=changes, points=layers([1, 1, 1], ratio=0, role="/actor"))
    assert found(diagnose(run)) == []


def test_one_batch_that_is_not_finite_is_not_blamed_on_the_rate(recorded, diagnose):
    changes = {name: at(1000, np.nan) for name in ("train/loss", "grad/norm")}
    run = recorded("nonfinite.policy=stop", changes=changes, status="diverged")
    [finding] = diagnose(run)["findings"]
    assert (finding["step"], finding["try"]) == (1000, ["nonfinite.policy=skip"])


def test_a_run_that_was_never_finite_points_to_its_first_step(recorded, diagnose):
    changes = {"train/loss": np.nan, "grad/norm": np.nan, "grad/skipped": 1}
    run = recorded(steps=100, changes=changes, status="diverged")
    assert found(diagnose(run)) == [("skipped_steps", "warning", 1)]
    assert cli("diagnose", run.dir, "--html", "page.html").code == 0


def test_a_loss_scale_that_finds_its_level_is_only_a_note(recorded, diagnose):
    changes = {"grad/norm": at(1, np.inf), "grad/skipped": at(1, 1), "loss_scale": 2**14}
    run = recorded("precision=mixed_float16", changes=changes)
    assert found(diagnose(run)) == [("skipped_steps", "info", 1)]


@pytest.mark.parametrize(
    ("overrides", "made", "kind"),
    [
        ([], {"points": layers([1e4, 1e2, 1, 0.1])}, "exploding_gradients"),
        ([], {"points": layers([1e-5, 1e-3, 0.1, 1])}, "vanishing_gradients"),
        ([], {"points": layers([0, 0, 0])}, "dead_layers"),
        ([], {"points": layers([1, 1, 1], ratio=0.5)}, "updates_too_large"),
        (
            [],
            {"points": layers([1, 1, 1], ratio=1e-8), "changes": {"train/loss": 2.3}},
            "updates_too_small",
        ),
        (["optimizer.learning_rate=1e-9"], {"changes": {"train/loss": 2.3}}, "no_learning"),
        (["clip=global_norm", "clip.threshold=1000"], {}, "clip_never"),
        (
            ["transforms=[skip_above]", "transforms.skip_above.threshold=0.1"],
            {"changes": {"grad/skipped": 1}},
            "skipped_steps",
        ),
        *[
            (
                clip.split(),
                {"changes": {"grad/clipped": 1, "grad/norm_clipped": 1e-3}},
                "clip_always",
            )
            for clip in (
                "clip=adaptive",
                "clip=value clip.min=-1e-4",
                "transforms=[norm] transforms.norm.threshold=1e-3",
            )
        ],
        *[
            (
                clip.split(),
                {"changes": dict.fromkeys(["grad/norm", "grad/norm_clipped"], at(500, 99))},
                "spike",
            )
            for clip in ("clip=none", "clip=value clip.max=500", "roles.model.clip=none")
        ],
    ],
)
def test_the_advice_can_follow_the_runs_own_overrides(recorded, diagnose, overrides, made, kind):
    [finding] = [f for f in diagnose(recorded(*overrides, **made))["findings"] if f["kind"] == kind]
    assert request(*overrides, *finding["try"]).config != request(*overrides).config


def validation(**curves):
    return [
        (1000 * (index + 1) // len(values), f"val/{name}", value)
        for name, values in curves.items()
        for index, value in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("curves", "overfits"),
    [
        ({"loss": np.linspace(0.6, 1.0, 10), "accuracy": np.linspace(0.94, 0.74, 10)}, True),
        ({"loss": np.linspace(0.6, 1.0, 10)}, True),
        ({"accuracy": np.linspace(0.94, 0.74, 10)}, True),
        ({"accuracy": [0.94, 0.74]}, True),
        ({"accuracy": [0.94, 0.8, 0.93, 0.78, 0.9, 0.8, 0.82]}, False),
        ({"loss": np.linspace(0.05, 0.1, 10), "accuracy": np.linspace(0.98, 0.97, 10)}, False),
    ],
)
def test_validation_that_falls_is_overfitting_even_below_the_training_loss(
    recorded, diagnose, curves, overfits
):
    """Wrong labels, dropout and augmentation all keep the training loss above validation's."""
    run = recorded(changes={"train/loss": np.linspace(2.3, 1.1, 1000)}, points=validation(**curves))
    assert [one["kind"] for one in diagnose(run)["findings"]] == ["overfitting"] * overfits


@pytest.mark.parametrize(("last_loss", "overfits"), [(0.01, True), (0.6, False)])
def test_a_short_run_overfits_if_its_training_loss_has_halved(
    recorded, diagnose, last_loss, overfits
):
    points = [(20 * n, "val/accuracy", score) for n, score in enumerate([0.94, 0.8, 0.7], 1)]
    run = recorded(steps=60, changes={"train/loss": np.linspace(0.7, last_loss, 60)}, points=points)
    assert [one["kind"] for one in diagnose(run)["findings"]] == ["overfitting"] * overfits


@pytest.mark.parametrize(
    ("curves", "learned"),
    [
        ({"accuracy": [0.99] * 3, "loss": [0.057, 0.054, 0.056]}, False),
        ({"accuracy": [0.99, 0.991, 0.99], "auc": [0.55, 0.68, 0.66]}, False),
        ({"accuracy": [0.99] * 3, "loss": [0.05, 0.04, 0.03]}, True),
        ({"accuracy": [0.9] * 3, "auc": [0.8, 0.9, 0.95]}, True),
    ],
)
@pytest.mark.parametrize("steps", [30, 1000])
def test_a_model_no_better_than_guessing_gets_no_all_clear(recorded, curves, learned, steps):
    """With 1% positives, guessing has an entropy of 0.056. Ten of them leave much to luck."""
    baseline = {"val/accuracy": 0.99, "val/loss": 0.056, "val/auc": 0.5}
    known = {"baseline": baseline, "examples": {"val": 1000}}
    run = recorded(steps=steps, points=validation(**curves), **known)
    write(run.dir / "data.json", '{"class_counts": [3960, 40]}')
    said = cli("diagnose", run.dir).out
    assert ("All clear" in said, "no learning" in said) == (learned, not learned)


@pytest.mark.parametrize(
    ("name", "baseline", "score"), [("loss", -0.2, -0.9), ("kind/accuracy", 0.5, 0.9)]
)
def test_a_negative_loss_or_one_outputs_score_can_beat_guessing(recorded, name, baseline, score):
    for value, kinds in ((score, []), (baseline, ["no_learning"])):
        run = recorded(points=validation(**{name: [value] * 3}), baseline={f"val/{name}": baseline})
        assert [finding.kind for finding in examine(run).findings] == kinds


@pytest.mark.parametrize(
    ("part", "overrides", "arrays", "severity"),
    [
        (0.4, [], ["x_train", "x_val"], "warning"),
        (0.002, [], ["x_train", "x_val"], "info"),
        (0.4, ["data.group_duplicates=false"], ["x_train"], "warning"),
        (0.4, [], ["x_train"], "info"),
    ],
)
def test_validation_that_is_in_training_is_a_warning_unless_chance_explains_it(
    recorded, diagnose, part, overrides, arrays, severity
):
    run = recorded(*overrides, overlap={"val": part}, data=dict.fromkeys(arrays, "sha256 1"))
    assert found(diagnose(run)) == [("overlap", severity, None)]


@pytest.mark.parametrize("overrides", [[], ["clip=global_norm", "clip.threshold=1000"]])
def test_a_run_that_fitted_its_data_long_ago_is_advised_no_tiny_threshold_or_higher_rate(
    recorded, diagnose, overrides
):
    norms = np.maximum(np.exp(-np.arange(50_000) / 50), 1e-6)
    norms[40_000] = 20
    changes = {"grad/norm": norms, "grad/norm_clipped": norms}
    run = recorded(*overrides, steps=50_000, changes=changes, points=layers([1, 1], ratio=1e-8))
    result = diagnose(run)
    assert {one["severity"] for one in result["findings"]} == {"info"}
    advised = [float(text.split("=")[1]) for one in result["findings"] for text in one["try"]]
    offered = [row["threshold"] for row in result["norms"]["grad/norm"]["thresholds"]]
    assert min(advised + offered) >= norms[230] and len(advised) == bool(overrides)


def test_a_fork_is_judged_on_the_steps_under_its_own_settings(recorded, diagnose):
    changes = {"grad/clipped": np.arange(1000) < 960, "grad/norm_clipped": 1e-3}
    origin = recorded("clip=global_norm", changes=changes)
    fork = recorded("clip=global_norm", changes=changes, fork={"step": 960})
    assert [found(diagnose(run))[0][0] for run in (origin, fork)] == ["clip_always", "clip_never"]


@pytest.mark.parametrize(
    ("forked", "commands"), [(490, ["diagnose", "fork"]), (510, ["diagnose", "train"])]
)
def test_a_fork_is_sent_only_to_steps_that_it_holds(recorded, forked, commands):
    run = recorded(changes={"grad/norm": at(500, [1e9])}, fork={"step": forked})
    fork = {"step": forked, "_folder_": "/origin", "_arguments_": []}
    (run.dir / "config.yaml").write_text(to_yaml(run.config | {"fork": fork}))
    lines = [line.split() for line, _ in report.commands(run, examine(run).warnings[0])]
    assert [line[1] for line in lines] == commands
    assert (lines[0][2] == "/origin") == (forked > 500)
    assert (lines[1][3:5] == ["--step", "490"]) == (forked < 500)


def test_an_actor_that_sizes_its_own_steps_is_advised_no_clip(recorded, diagnose):
    tight = {f"grad/clipped{role}": 1 for role in TWO}
    tight |= {f"grad/norm_clipped{role}": 1e-3 for role in TWO}
    run = recorded("task=trpo", "optimizer=sgd", "clip=global_norm", roles=TWO, changes=tight)
    assert [one["role"] for one in diagnose(run)["findings"]] == ["critic"]
    spike = dict.fromkeys(["grad/norm/actor", "grad/norm_clipped/actor"], at(500, 99))
    [finding] = diagnose(recorded("task=trpo", roles=TWO, changes=spike))["findings"]
    assert finding["kind"] == "spike" and finding["try"] == []


def test_a_policys_spread_starts_at_zero_and_is_no_weight_matrix(recorded, diagnose):
    spread = [(s, name.replace("dense_0/kernel", "log_std"), v) for s, name, v in layers([1], 0.5)]
    assert found(diagnose(recorded(points=layers([1, 1]) + spread))) == []


@pytest.mark.parametrize("steps", [1, 2, 19, 41])
def test_a_very_short_run_gets_a_report_and_a_page(recorded, steps):
    result = cli("diagnose", recorded(steps=steps).dir, "--html", "page.html")
    assert "All clear" in result.out


@pytest.mark.slow
def test_no_mixture_of_odd_values_breaks_a_rule_or_the_page(recorded):
    random = np.random.default_rng(0)
    odd = [0, -1, 1e-40, 1e-9, 500, 3e38, np.inf, np.nan]

    def spoil(values):
        for _ in range(random.integers(3)):
            start = random.choice([0, random.integers(len(values)), len(values) - 1])
            end, gap = start + random.choice([1, 30, len(values)]), random.choice([1, 1, 50])
            values[start:end:gap] = random.choice(odd)

    def spoil_norm(values):
        spoil(values)
        np.abs(values, out=values)

    kinds = set()
    for trial in range(150):
        steps, status = (
            random.choice([1, 3, 45, 300, 1000]),
            random.choice(["finished", "diverged"]),
        )
        settings = [(), ("clip=global_norm",), ("precision=mixed_float16",)][trial % 3]
        changes = {"train/loss": spoil, "grad/norm": spoil_norm, "grad/norm_clipped": 1e-3}
        changes |= [{}, {"grad/clipped": 1}, {"loss_scale": 8}][trial % 3]
        points = layers(np.abs(random.choice(odd, 3)), abs(random.choice(odd)))
        points += [(step, "val/loss", random.choice(odd)) for step in range(100, 600, 100)]
        run = recorded(*settings, steps=int(steps), status=status, changes=changes, points=points)
        diagnosis = examine(run)
        assert diagnosis.warnings or status == "finished"
        assert report.text(diagnosis)
        assert trial % 5 or page.html(diagnosis)
        for finding in diagnosis.findings:
            kinds.add(finding.kind)
            assert not re.search(r"=(nan|inf|0$)", " ".join(finding.advice)), finding
    assert len(kinds) >= 8
