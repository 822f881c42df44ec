"""The keys of models."""

from runner.config import rules as r

_SIZES = r.list_of(r.COUNT)

SECTIONS: dict[str, dict[str, r.Rule]] = {
    "model": {
        "hidden": _SIZES,
        "filters": _SIZES,
        "kernel_size": r.COUNT,
        "activation": r.TEXT,
        "dropout": r.BELOW_ONE,
        "batch_norm": r.FLAG,
        "init_stddev": r.POSITIVE | r.NULL,
        "init_bias": r.NUMBER,
        "blocks": r.COUNT,
        "name": r.TEXT,
        "weights": r.NULL | r.one_of("imagenet") | r.PATH,
        "alpha": r.POSITIVE | r.NULL,
        "path": r.PATH | r.NULL,
        "code": r.PATH | r.NULL,
        "checkpoint": r.one_of("best", "last") | r.whole(0),
        "head": r.one_of("auto", "keep", "new"),
    },
}
