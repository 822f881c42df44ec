"""The keys that shape an update."""

from runner.config import rules as r

_SELECTION = {"match": r.PATTERN | r.NULL, "exclude": r.PATTERN | r.NULL}
_CLIP = _SELECTION | {
    "threshold": r.POSITIVE,
    "min": r.NON_POSITIVE | r.NULL,
    "max": r.NON_NEGATIVE | r.NULL,
    "exempt_last_layer": r.FLAG,
    "percentile": r.number("a number from 0 to 100", lambda x: 0 <= x <= 100),
    "window": r.whole(1, 1_000_000),
}

SECTIONS: dict[str, dict[str, r.Rule]] = {
    "loss": {
        "weight": r.POSITIVE,
        "label_smoothing": r.BELOW_ONE,
        "class_weights": r.one_of("balanced") | r.list_of(r.NON_NEGATIVE) | r.NULL,
        "delta": r.POSITIVE,
        "quantile": r.INSIDE_UNIT,
        "power": r.number("a number from 1 up", lambda x: x >= 1),
        "lower": r.BELOW_ONE,
        "upper": r.FRACTION,
    },
    "optimizer": {
        **dict.fromkeys(
            ["beta_1", "beta_2", "adam_beta_1", "adam_beta_2", "rho", "momentum"], r.BELOW_ONE
        ),
        **dict.fromkeys(
            ["epsilon", "epsilon_1", "epsilon_2", "clip_threshold", "adam_lr_ratio"], r.POSITIVE
        ),
        **dict.fromkeys(["nesterov", "amsgrad", "centered", "exclude_embeddings"], r.FLAG),
        **dict.fromkeys(["weight_decay", "adam_weight_decay", "rms_rate"], r.NON_NEGATIVE | r.NULL),
        **dict.fromkeys(["learning_rate_power", "beta_2_decay"], r.NON_POSITIVE),
        "learning_rate": r.NON_NEGATIVE,
        "initial_accumulator_value": r.NON_NEGATIVE,
        "l1_regularization_strength": r.NON_NEGATIVE,
        "l2_regularization_strength": r.NON_NEGATIVE,
        "l2_shrinkage_regularization_strength": r.NON_NEGATIVE,
        "beta": r.NON_NEGATIVE,
        "ns_steps": r.whole(1, 100),
        "exclude_layers": r.list_of(r.PATTERN) | r.NULL,
    },
    "schedule": {
        **dict.fromkeys(
            ["final", "alpha", "beta", "variance", "decay", "min_delta"], r.NON_NEGATIVE
        ),
        **dict.fromkeys(["rate", "power", "periods", "shrink"], r.POSITIVE),
        "warmup": r.whole(0),
        "steps": r.COUNT | r.NULL,
        "staircase": r.FLAG,
        "cycle": r.FLAG,
        "boundaries": r.list_of(r.whole(0)) | r.NULL,
        "factors": r.list_of(r.NON_NEGATIVE),
        "cycles": r.whole(1, 100),
        "stretch": r.number("a number from 1 to 100", lambda x: 1 <= x <= 100),
        "factor": r.INSIDE_UNIT,
        "patience": r.COUNT,
    },
    "clip": _CLIP,
    "transforms": _CLIP | {"stddev": r.NON_NEGATIVE, "anneal": r.NON_NEGATIVE, "factor": r.NUMBER},
    "penalties": _SELECTION | {"weight": r.NUMBER},
    "constraints": _SELECTION | {"min": r.NUMBER, "max": r.NUMBER},
    "groups": _SELECTION | {"lr_multiplier": r.NON_NEGATIVE, "frozen": r.FLAG, "optimizer": r.NULL},
    "precision": {
        "loss_scale": r.number("a number from 1 to 16777216", lambda x: 1 <= x <= 2**24),
        "dynamic": r.FLAG,
        "growth_interval": r.COUNT,
    },
    "strategy": {"replicas": r.whole(1, 64) | r.NULL},
    "average": {"decay": r.INSIDE_UNIT | r.NULL},
    "nonfinite": {"policy": r.one_of("skip", "zero", "stop"), "patience": r.COUNT},
}
