"""Faults planted in real runs. benchmarks/diagnosis.py has more of them, over several seeds."""

import re
import shlex

import pytest

from support import ROOT, cli, interrupted_at

SLOW_GENERATOR = "task=gan train.steps=600 roles.generator.optimizer.learning_rate=1e-5"


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        (
            "optimizer=sgd optimizer.learning_rate=0.1 clip=global_norm clip.threshold=0.01",
            "clip_always",
        ),
        (
            "precision=mixed_float16 precision.dynamic=false precision.loss_scale=1e7 "
            "train.steps=200",
            "loss_scale",
        ),
        ("data.val_fraction=0.97", "overfitting"),
    ],
)
@pytest.mark.exhaustive
def test_the_fault_is_named_and_the_advice_helps(train, diagnose, settings, kind):
    run = train("compile=graph", *settings.split())
    main = diagnose(run)["findings"][0]
    assert (main["kind"], main["severity"]) == (kind, "warning")
    better = train("compile=graph", *settings.split(), *main["try"])
    assert better.summary["metrics"]["val/loss"] < 0.9 * run.summary["metrics"]["val/loss"]


@pytest.mark.exhaustive
def test_a_lopsided_gan_is_diagnosed_role_by_role_before_it_has_ended(launcher, train, diagnose):
    run = interrupted_at(launcher, 400, *SLOW_GENERATOR.split(), "eval.every=100")
    result = diagnose(run)
    warnings = [one for one in result["findings"] if one["severity"] == "warning"]
    assert {(one["kind"], one["role"]) for one in warnings} == {
        ("discriminator_won", "discriminator"),
        ("mode_collapse", "generator"),
    }
    assert set(result["norms"]) == {"grad/norm/generator", "grad/norm/discriminator"}
    better = train(*SLOW_GENERATOR.split(), *warnings[0]["try"], f"train.steps={result['steps']}")
    assert better.summary["metrics"]["val/frechet"] < run.summary["metrics"]["val/frechet"]


@pytest.mark.slow
def test_the_readmes_run_diverges_and_its_fork_is_rescued(diagnose):
    story = re.search(
        r"```sh\n(runner train name=wild.*?)```", (ROOT / "README.md").read_text(), re.S
    )
    train, explain, fork = (shlex.split(line, comments=True)[1:] for line in story[1].splitlines())
    wild = cli(*train, "tracking=none")
    assert (wild.code, "warning: divergence" in wild.out) == (3, True)
    assert "runner fork outputs/wild --step" in cli(*explain).out
    rescued = cli(*fork).out
    assert float(re.search(r"last .*val/accuracy (\S+)", rescued)[1]) > 0.95
    assert "All clear" in cli("diagnose", "last").out
    by_itself = cli(*train, "tracking=none", "rescue=auto", "name=tamed").out
    assert float(re.search(r"last .*val/accuracy (\S+)", by_itself)[1]) > 0.95
