"""Any choices together either train, or are refused for a reason that the docs give."""

import re
from collections import Counter

import pytest

import runner
from small import SMALL
from support import ROOT, choices

# From a piece of an error message to the words that begin its row in the docs' table.
REASONS = {
    "compares the examples of a batch": "`loss=trimmed` or `task=triplet`",
    "atch norm": "`clip=per_example` with batch norm",
    "exempt": "`clip=adaptive` on a model of one layer",
    "XLA can't compile a loop": "Replicas with `compile=xla`",
    "it lacks the operation": "`compile=xla` with an operation that XLA lacks",
    "needs images": "A model for images on data that isn't images",
    "is for two classes": "A loss that doesn't fit the targets",
    "matches no variable": "A `match` that finds no variable",
    "step itself": "`groups`, `constraints`, dropout or batch norm on the actor",
    "needs one fixed policy": "`groups`, `constraints`, dropout or batch norm on the actor",
}
ON_IMAGES = ["mlp", "mlp", "cnn", "resnet", "gru", "lstm", "transformer"]
MODELS = {
    "supervised": ON_IMAGES,
    "triplet": ON_IMAGES,
    "vae": ["mlp", "cnn"],
    "gan": ["mlp", "cnn"],
    "sequence": ["gru", "lstm", "transformer"],
}
SIZES = {
    "cnn": "model.filters=[3]",
    "resnet": "model.filters=[3]",
    "transformer": "model.blocks=1 model.embedding=4",
}
EXTRAS = [
    "train.accumulate=2",
    "average.decay=0.9",
    "schedule.warmup=3",
    "log.histograms=true",
    "early_stopping.patience=1",
    "nonfinite.policy=zero",
    "strategy=mirrored strategy.replicas=2",
    "groups.biases.match=bias groups.biases.lr_multiplier=2",
    "model.dropout=0.1",
]


def combination(chance, modes):
    task = chance.choice(["supervised", *choices("task")])
    words = [f"task={task}", *SMALL[task], "train.steps=8", "eval.every=4"]
    if task in MODELS and (model := chance.choice(MODELS[task])) != "mlp":
        words += [f"model={model}", *SIZES.get(model, "").split()]
        words = [w for w in words if model not in ("resnet", "transformer") or "hidden" not in w]
    if task == "supervised" and chance.random() < 0.5:
        words.append(f"loss={chance.choice(sorted(set(choices('loss')) - {'sum'}))}")
    for group in ("optimizer", "schedule", "clip", "precision"):
        words.append(f"{group}={chance.choice(choices(group))}")
    for group in ("transforms", "penalties", "constraints"):
        if chance.random() < 0.25:
            words.append(f"{group}=[{chance.choice(choices(group))}]")
    words.append(f"compile={chance.choice(modes)}")
    for extra in EXTRAS:
        if chance.random() < 0.15 and not (task == "point_fit" and re.search("model|bias", extra)):
            words += extra.split()
    return words


def ending(run):
    """A short run finishes even if every update is skipped, which is not training."""
    totals = run.trace().sum()
    made, skipped = (totals.filter(like=f"grad/{name}") for name in ("updates", "skipped"))
    return run.summary["status"] if (made.values > skipped.values).all() else "never moved"


def test_every_reason_is_in_the_docs():
    table = (ROOT / "docs/reference/refused.md").read_text()
    assert [row for row in REASONS.values() if f"| {row}" not in table] == []


@pytest.mark.slow
def test_an_operation_that_xla_lacks_is_named(train):
    words = ["model=cnn", SIZES["cnn"], "penalties=[gradient_norm]", "precision=mixed_bfloat16"]
    with pytest.raises(runner.ConfigError, match="it lacks the operation MaxPoolGradGrad"):
        train(*words, "train.steps=2", "compile=xla")


@pytest.mark.slow
def test_random_combinations(train, size, chance, count):
    endings, faults, tries = Counter(), [], size(10, 500)
    modes = size(["graph", "eager"], ["auto", "xla", "graph", "graph", "eager"])
    for _ in range(tries):
        words = combination(chance, modes)
        try:
            endings[ending(train(*words))] += 1
        except runner.ConfigError as error:
            endings["refused"] += 1
            if not any(piece in str(error) for piece in REASONS):
                faults.append(f"{' '.join(words)}: {error}")
        except Exception as error:
            faults.append(f"{' '.join(words)}: {error!r:.500}")
    assert not faults, "\n\n".join(faults)
    assert endings["finished"] >= 0.8 * tries, endings
    count(f"{tries} combinations: {dict(endings)}")
