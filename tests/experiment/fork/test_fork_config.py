"""A fork's config is what its origin's command would give with the overrides at its end."""

from pathlib import Path

import pytest
from fabricate import make_run

from runner.config.overrides import parse
from runner.errors import ConfigError
from runner.experiment.fork.config import ForkComposer, base_config
from runner.runs.run import Run, to_yaml
from support import request


def forked(first, then, step=5):
    origin = make_run(*first.split(), threads=1)
    return ForkComposer(base_config(origin, step, Path("outputs").absolute())).request(
        parse(then.split())
    )


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("optimizer.learning_rate=0.3", "optimizer=sgd"),
        ("optimizer=sgd optimizer.learning_rate=0.01", "optimizer=adam"),
        ("experiment=clip_demo", "clip=norm"),
        ("clip=norm clip.threshold=3", "clip=global_norm clip.threshold=2"),
        ("transforms=[noise,multiply]", "~transforms.noise transforms.multiply.factor=3"),
        ("roles.a.optimizer.beta_1=0.5", "optimizer.learning_rate=0.3 optimizer.beta_1=0.7"),
        ("roles.a.optimizer.learning_rate=0.5", "optimizer=sgd"),
        ("roles.a.optimizer.learning_rate=0.5", "roles.a.optimizer=sgd"),
        ("roles.a.optimizer=adam", "optimizer=sgd"),
        ("clip=norm roles.a.clip.threshold=1.0", "clip.threshold=2"),
        ("networks.a.hidden=[3]", "model.dropout=0.5"),
    ],
)
def test_overrides_act_as_in_train(first, then):
    made = forked(first, then)
    del made.config["fork"]
    replaced = {word.partition("=")[0] for word in then.split()}
    kept = [word for word in first.split() if word.partition("=")[0] not in replaced]
    assert made.config == request(*kept, *then.split()).config


def test_the_arguments_of_a_fork_train_its_settings_from_the_start():
    made = forked("optimizer.beta_1=0.5 clip=norm train.epochs=3", "optimizer=sgd train.steps=9")
    files = {"config.yaml": to_yaml(made.config)}
    run = Run.create(Path("outputs/fork"), {"overrides": made.overrides}, files)
    assert run.arguments() == ["clip=norm", "seed=0", "optimizer=sgd", "train.steps=9"]


def test_a_role_that_an_override_misses_is_named(caplog):
    forked("roles.critic.optimizer.learning_rate=0.5", "optimizer.learning_rate=0.1")
    assert "Set roles.critic.optimizer.learning_rate" in caplog.text


def test_what_a_replay_buffer_was_filled_under_cannot_change():
    shaped = "task=dqn task.potential=hill.py:height"
    for then in ("task.potential=null", "task.gamma=0.5", "task.weight_key=w"):
        with pytest.raises(ConfigError, match=f"{then.partition('=')[0]} can't change"):
            forked(shaped, then)
    assert forked(shaped, "task.potential=null", step=0).config["task"]["potential"] is None
    assert forked("task=dqn", "task.gamma=0.5").config["task"]["gamma"] == 0.5
    assert forked("task=a2c", "task.weight_key=w").config["task"]["weight_key"] == "w"


def test_a_secret_is_asked_for_again():
    Path("conf/data").mkdir(parents=True)
    Path("conf/data/mine.yaml").write_text("_target_: mine.read\napi_key: hunter2")
    with pytest.raises(ConfigError, match="Give it again"):
        forked("data=mine", "")
    made = forked("data=mine", "data.api_key=hunter2")
    assert made.config["data"]["api_key"] == "hunter2" and made.overrides == ["data.api_key=***"]
