"""The keys of models."""

from runner.config import rules as r
from runner.config.keys.key import Key, Keys

_SIZES = r.list_of(r.COUNT)

KEYS: Keys = {
    "hidden": Key(_SIZES, "The width of each dense or recurrent layer."),
    "filters": Key(_SIZES, "The channels of each convolution block or residual stage."),
    "kernel_size": Key(r.COUNT, "The side of a convolution's window."),
    "activation": Key(r.NAME, "The name of a Keras activation."),
    "dropout": Key(r.BELOW_ONE, "The share of units dropped in training."),
    "batch_norm": Key(r.FLAG, "Adds batch normalisation."),
    "init_stddev": Key(r.POSITIVE | r.NULL, "Draws initial kernels with this deviation."),
    "init_bias": Key(r.NUMBER, "The initial value of biases."),
    "blocks": Key(r.COUNT, "Transformer blocks, or residual blocks in a stage."),
    "embedding": Key(r.COUNT, "The width of a token's embedding."),
    "heads": Key(r.COUNT, "Attention heads."),
    "name": Key(r.NAME, "A network of `keras.applications`. For `hub`, a model's name or folder."),
    "revision": Key(
        r.NAME | r.NULL,
        "A branch, tag or commit of the hub. The run stores the commit, or a folder's hash.",
        planned=True,
        forkable=False,
    ),
    "lora": Key(
        r.whole(0, 4096),
        "The rank of adapters, which then train with the head alone.",
        forkable=False,
    ),
    "freeze": Key(r.FLAG, "Trains the head alone.", forkable=False),
    "weights": Key(r.NULL | r.one_of("imagenet") | r.PATH, "The weights that it starts from."),
    "alpha": Key(r.POSITIVE | r.NULL, "The width multiplier, for networks that have one."),
    "path": Key(
        r.PATH | r.NULL,
        "For `file`, `FILE.py:FUNCTION`. For `pretrained`, a `.keras` file or a supervised run: "
        "its folder, name or id, or `last`, the newest outside a sweep.",
        always=True,
    ),
    "code": Key(r.PATH | r.NULL, "A Python file that defines a `.keras` file's custom layers."),
    "checkpoint": Key(r.one_of("best", "last") | r.whole(0), "That run's checkpoint, or a step."),
    "head": Key(
        r.one_of("auto", "keep", "new"),
        "`auto` keeps the head if the targets are the same, as far as the origin records them.",
    ),
}
