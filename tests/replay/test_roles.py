"""Tasks with several roles, or with no rows of data."""

import pytest

GAN = [
    "task=gan",
    "data=ring",
    "model.hidden=[4]",
    "task.discriminator_updates=2",
    "train.batch_size=4",
]
SHORT = ["train.steps=8", "eval.every=8", "compile=graph"]


def test_a_gan_is_forked_and_taken_apart_role_by_role(train, fork, apart):
    original = train(*GAN, *SHORT)
    assert fork(original, 5).summary["weights_sha256"] == original.summary["weights_sha256"]

    other = fork(original, 5, "roles.discriminator.optimizer=sgd", "train.steps=5").summary["fork"]
    assert other["changed"]["roles.discriminator.optimizer"] == ["adam", "sgd"]
    assert other["kept"][:2] == ["weights", "optimizer state (generator)"]
    assert other["reset"] == ["optimizer state (discriminator)", "best checkpoint"]

    found, row = apart(original, 5).to_json(), original.trace().iloc[4]
    for role, updates in {"generator": 1, "discriminator": 2}.items():
        assert found["roles"][role]["updates"] == updates
        assert found["roles"][role]["grad_norm"] == pytest.approx(row[f"grad/norm/{role}"], 1e-5)
    assert [example["role"] for example in found["examples"]] == ["discriminator"] * 4
    assert "no examples to name" in found["roles"]["generator"]["notes"][0]
