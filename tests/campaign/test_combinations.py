"""Any choices together either train, or are refused for a reason that the docs give."""

import contextlib
import re
import shutil

import pytest

import runner
from campaign.kinds import command, runs_in
from campaign.tally import SHARE, portions
from shortcuts import shortcuts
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
    "compares vectors": "A loss that doesn't fit the targets",
    "matches no variable": "A `match` that finds no variable",
    "hands over their sum": "A [model's own step]",
    "variables that don't train": "A `match` that finds no variable",
    "can't be lazy": "`optimizer.lazy` with an optimizer",
    "step itself": "`groups`, `constraints`, dropout or batch norm on the actor",
    "needs one fixed policy": "`groups`, `constraints`, dropout or batch norm on the actor",
}
OWN_LOSSES = ("compiled", "none")  # For a model of your own.
OF_AN_UPDATE = ("optimizer", "schedule", "clip")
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
    "rescue=auto",
]
# Each for the tasks or models that its pattern finds in the other words.
FITTING = {
    "optimizer.learning_rate=auto train.steps=100": "task=(supervised|vae|triplet) (?!.*eager)",
    "optimizer.lazy=true": "task=sequence|model=hub",
    "metrics=[recall]": "task=supervised (?!.*loss=)",
    "data.class_weight=balanced": "task=supervised (?!.*loss=)",
    "groups.body.exclude=^head groups.body.frozen=true": "task=supervised (?!.*(groups|hub))",
    "+callbacks.rate._target_=keras.callbacks.ReduceLROnPlateau": "task=supervised",
    "task.workers=1": "task=(a2c|ppo|dqn|ddpg|trpo|reinforce)",
    "task.shared_torso=true": "task=(a2c|ppo|a3c|ga3c)",
}
HUB = [
    "task=supervised data=text data.path=texts model=hub model.name=bert model.lora=2",
    "task=supervised data=text data.path=texts model=hub model.name=bert model.freeze=true",
    "task=supervised data=text data.path=texts model=hub model.name=bert",
    "task=sequence data.path=lines.txt model=hub model.name=gpt2 model.lora=2",
]
# The arguments of project/chosen.py.
PROGRAM = {
    "layer": ["dropout", "batch_norm", "frozen", "adapters", "convolution"],
    "optimizer": ["sgd", "clipping", "averaging", "accumulating", "scaling"],
    "data": ["arrays", "weighted", "dataset", "generator", "PyDataset"],
    "callback": ["none", "stopping", "plateau", "saving", "batches"],
    "step": ["keras", "own", "paired"],
}
OF_A_FIT = ["schedule.warmup=3", "early_stopping.patience=1", "nonfinite.policy=zero"]
OF_A_FIT += ["rescue=auto", "optimizer.learning_rate=0.02", "optimizer.lazy=true", "train.epochs=3"]
MODES = ["auto", "auto", "xla", "graph", "graph", "eager"] if SHARE else ["graph", "eager"]


def built_in(chance, tasks=()):
    task = chance.choice(tasks or ["supervised", *choices("task")])
    words = [f"task={task}", *SMALL[task]]
    if task in MODELS and (model := chance.choice(MODELS[task])) != "mlp":
        words += [f"model={model}", *SIZES.get(model, "").split()]
        words = [w for w in words if model not in ("resnet", "transformer") or "hidden" not in w]
    if task == "supervised" and chance.random() < 0.5:
        words.append(f"loss={chance.choice(sorted(set(choices('loss')) - {'sum', *OWN_LOSSES}))}")
    return trained(chance, words)


def on_a_stream(chance):
    form = chance.choice(["dataset", "generator", "PyDataset"])
    words = built_in(chance, ["supervised"] * 3 + ["vae", "gan", "triplet"])
    return [*words, "data=live", f"data.form={form}"]


def from_the_hub(chance):
    return trained(chance, [*chance.choice(HUB).split(), "train.batch_size=8"])


def trained(chance, words):
    """The command for a task, its model and its data, with the choices that any of them takes."""
    words = ["train", *words, "train.steps=8", "eval.every=4", f"compile={chance.choice(MODES)}"]
    words += [f"{group}={chance.choice(choices(group))}" for group in (*OF_AN_UPDATE, "precision")]
    for group in ("transforms", "penalties", "constraints"):
        if chance.random() < 0.25:
            words.append(f"{group}=[{chance.choice(choices(group))}]")
    idle = "model|bias" if "task=point_fit" in words else "model" if "model=hub" in words else "^$"
    for extra in EXTRAS:
        if chance.random() < 0.15 and not re.search(idle, extra):
            words += extra.split()
    for extra, suited in FITTING.items():
        if chance.random() < 0.15 and re.search(suited, " ".join(words)):
            words += extra.split()
    return words


def of_a_program(chance):
    """The program's own choices, and overrides."""
    words = [f"compile={chance.choice(MODES)}"]
    for group in OF_AN_UPDATE:
        words += [f"{group}={chance.choice(choices(group))}"] * (chance.random() < 0.6)
    words += [f"transforms=[{chance.choice(choices('transforms'))}]"] * (chance.random() < 0.25)
    words += [extra for extra in OF_A_FIT if chance.random() < 0.2]
    return [f"{name}={chance.choice(own)}" for name, own in PROGRAM.items()], words


def a_fit(chance):
    own, words = of_a_program(chance)
    return ["chosen.py", *(f"--{word}" for word in own), *words]


def a_script(chance):
    own, words = of_a_program(chance)
    words.append(f"precision={chance.choice(choices('precision'))}")
    return ["train", "script=chosen.py", *(f"args.{word}" for word in own), *words]


# By the kind of run whose files they need: how to draw one, and how many in each form.
DRAWN = {
    "arrays": (built_in, 10, 500),
    "stream": (on_a_stream, 0, 25),
    "adapters": (from_the_hub, 0, 15),
    "fit": (a_fit, 1, 40),
    "script": (a_script, 1, 20),
}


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
@pytest.mark.parametrize(
    ("kind", "tries"),
    [
        pytest.param(name, *lot.values, id=f"{name}-{lot.id}")
        for name, (_, short, full) in DRAWN.items()
        for lot in portions(short, full, 25)
    ],
    indirect=["kind"],
)
def test_random_combinations(kind, tries, chance, tally):
    for _ in range(tries):
        words = DRAWN[kind.name][0](chance)
        shutil.rmtree("outputs", ignore_errors=True)
        is_quick = chance.random() < 0.7
        label = " ".join(words) + " (with shortcuts)" * is_quick
        with tally.case(label), shortcuts() if is_quick else contextlib.nullcontext():
            result = command(*words, "tracking=none")
            if result.code == 2:
                assert any(piece in result.err for piece in REASONS), result.err
                tally.count("refused")
            else:
                assert result.code == 0, result.err
                assert ending(*runs_in("outputs")) == "finished"
                tally.count("finished")
    tally.close(f"combinations, {kind.name}")
    least = 0.4 * (tries - 1) if SHARE else 0.8 * tries  # conftest.py judges the lots together too.
    assert tally.counts["finished"] >= least, tally.counts
