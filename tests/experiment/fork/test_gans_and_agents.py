"""Tasks with several roles, or with no rows of data."""

import pytest
from small_agents import SMALL

from runner.errors import ConfigError

GAN = [
    "task=gan",
    "data=ring",
    "model.hidden=[4]",
    "task.discriminator_updates=2",
    "train.batch_size=4",
]
SHORT = ["train.steps=8", "eval.every=8", "compile=graph"]


@pytest.mark.slow
def test_a_gan_is_forked_and_taken_apart_role_by_role(train, fork, analyse):
    original = train(*GAN, *SHORT)
    assert fork(original, 5).summary["weights_sha256"] == original.summary["weights_sha256"]

    other = fork(original, 5, "roles.discriminator.optimizer=sgd", "train.steps=5").summary["fork"]
    assert other["changed"]["roles.discriminator.optimizer"] == ["adam", "sgd"]
    assert other["kept"][:2] == ["weights", "optimizer state (generator)"]
    assert other["reset"] == ["optimizer state (discriminator)", "best checkpoint"]

    found, row = analyse(original, 5).to_json(), original.trace().iloc[4]
    for role, updates in {"generator": 1, "discriminator": 2}.items():
        assert found["roles"][role]["updates"] == updates
        assert found["roles"][role]["grad_norm"] == pytest.approx(row[f"grad/norm/{role}"], 1e-5)
    assert [example["role"] for example in found["examples"]] == ["discriminator"] * 4
    assert "no examples to name" in found["roles"]["generator"]["notes"][0]


@pytest.mark.slow
def test_an_agent_is_forked_within_a_round_and_has_no_examples_to_name(train, fork, analyse):
    original = train("task=dqn", *SMALL["dqn"], *SHORT)
    assert fork(original, 5).summary["weights_sha256"] == original.summary["weights_sha256"]
    with pytest.raises(ConfigError, match="normalize_observations can't change"):
        fork(original, 5, "task.normalize_observations=true")

    other = fork(original, 5, "task.collect_steps=2", "train.steps=5")
    assert "data order and noise" in other.summary["fork"]["reset"]

    found = analyse(original, 5)
    assert found.reproduction.reproduced and found.noise["model"].batches == 10
    assert found.roles["model"].loss == pytest.approx(original.trace()["train/loss"][4], 1e-5)
    assert "no examples to name: the task reads no data set" in found.text()
