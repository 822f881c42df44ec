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
    },
}
