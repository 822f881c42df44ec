import subprocess
import sys

import pytest
import tensorflow as tf

from support import cli

BAD = {
    "lr=0.1": "optimizer.learning_rate",
    "+optimizer.lr=0.1": "optimizer.learning_rate",
    "++optimizer.lr=0.1": "optimizer.learning_rate",
    "optimizer.learnig_rate=0.1": "Did you mean optimizer.learning_rate?",
    "learning_rate=0.1": "Did you mean optimizer.learning_rate?",
    "batch_size=8": "Did you mean train.batch_size?",
    "optimiser=adam": "Did you mean optimizer?",
    "optimizer=adamm": "Did you mean adam?",
    "experiment=nope": "clip_demo",
    "+optimizer.clipnorm=1": "clip=norm",
    "+optimizer.use_ema=true": "average.decay",
    "clip.threshold=0.5": "clip=none has no key threshold",
    "optimizer=sgd optimizer.beta_1=0.5": "choose one that has it: adam",
    "train.steps=many": "train.steps must be a whole number",
    "train.steps=1.5": "train.steps must be a whole number",
    "train.steps=true": "train.steps must be a whole number",
    "train=5": "is a section",
    "model.hidden=64": "a list in brackets",
    "model.hidden=64,64": "Add -m",
    "model.hidden=[64,": "a list in brackets",
    **{
        f"clip=global_norm clip.threshold={value}": "above 0"
        for value in ("0", "-1", "nan", "inf", "1e-50", "1e50", "null")
    },
    "clip=value clip.min=0.5": "0 or less",
    "clip=norm clip.match=(": "a regular expression",
    "transforms=[noize]": "Did you mean noise?",
    "transforms.noise.stddev=1": "'transforms=[noise]'",
    "transforms=[norm,norm]": "name the entries",
    "transforms=[per_example]": "Use clip=per_example",
    "roles.critic.seed=1": "A role can set",
    "roles.critic.clip=norm roles.critic.clip.threshold=0": "roles.critic.clip.threshold must be",
    "groups.head.frozen=true": "groups.head.match",
    "no_decay=bias": "optimizer.weight_decay",
    "loss=trimmed train.accumulate=2": "train.accumulate=1",
    "loss=[mse,trimmed] clip=per_example": "clip=global_norm",
    "loss=trimmed strategy=mirrored": "strategy=single",
    "loss=[mse,cross_entropy]": "different kinds of target",
    "strategy=mirrored compile=xla": "compile=graph",
    "schedule=piecewise schedule.boundaries=[5]": "one more",
    "data=npz": "Add data.path=",
    "data=npz data.path=absent.npz": "There is no file",
    "device=tpu": "device must be",
    "seed=${nope}": "Can't resolve seed",
    "~clip": "can't be removed",
    "optimizer adam": "key=value",
    "--fast": "unrecognized arguments",
}
NEED_TENSORFLOW = {
    "device=gpu:99" if tf.config.list_physical_devices("GPU") else "device=gpu": "isn't there",
    "model.activation=rellu": "rellu",
    "clip=norm clip.match=kernal": "dense/kernel",
    "checkpoint.metric=val/acuracy": "Did you mean val/accuracy?",
    "data.val_fraction=0 early_stopping.patience=2": "needs validation data",
    "clip=adaptive model.hidden=[]": "exempt_last_layer=false",
    "output_dir=file/runs train.steps=0": "another output_dir",
}


@pytest.mark.parametrize("line", BAD | NEED_TENSORFLOW)
def test_bad_input_gets_one_line_with_the_fix_and_leaves_nothing(project, line):
    (project / "file").touch()
    result = cli("train", "compile=graph", *line.split(), "tracking=none")
    assert (result.code, result.out) == (2, "")
    assert (BAD | NEED_TENSORFLOW)[line] in result.err
    assert result.err.count("\n") == 1
    assert not (project / "outputs").exists()


@pytest.mark.slow
def test_help_lists_and_config_errors_load_neither_tensorflow_nor_mlflow():
    lines = [
        "--help",
        "train --help",
        "train --cfg job",
        "list",
        "runs",
        "resume x",
        *(f"train {line}" for line in BAD),
    ]
    script = (
        "import sys\nfrom runner.cli import main\n"
        f"for line in {lines!r}:\n"
        "    try: main(line.split())\n"
        "    except SystemExit: pass\n"
        "sys.exit(len({'tensorflow', 'keras', 'mlflow'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("trian", "Did you mean train?"),
        ("seed=1", "runner train seed=1"),
        ("resume nope", "runner runs"),
        ("list clips", "Did you mean clip?"),
    ],
)
def test_other_commands_explain_their_errors(line, advice):
    result = cli(*line.split())
    assert result.code == 2
    assert advice in result.err
