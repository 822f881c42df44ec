"""The type of every key, by section. A key means the same in each choice of its group."""

from runner.config import Config, is_users, options
from runner.config import rules as r
from runner.errors import ConfigError
from runner.redaction import redact

_SELECTION = {"match": r.PATTERN | r.NULL, "exclude": r.PATTERN | r.NULL}
_SIZES = r.list_of(r.COUNT)
_CLIP = _SELECTION | {
    "threshold": r.POSITIVE,
    "min": r.NON_POSITIVE | r.NULL,
    "max": r.NON_NEGATIVE | r.NULL,
    "exempt_last_layer": r.FLAG,
    "percentile": r.number("a number from 0 to 100", lambda x: 0 <= x <= 100),
    "window": r.whole(1, 1_000_000),
}

SCHEMA: dict[str, dict[str, r.Rule]] = {
    "": {
        "name": r.TEXT | r.NULL,
        "seed": r.whole(0),
        "output_dir": r.PATH,
        "device": r.matching(
            "auto, cpu, gpu or a numbered GPU such as gpu:1", r"auto|cpu|gpu(:\d+)?"
        ),
        "compile": r.one_of("auto", "xla", "graph", "eager"),
        "threads": r.one_of("auto") | r.whole(1, 1024),
        "no_decay": r.PATTERN | r.NULL,
    },
    "train": {
        "steps": r.whole(0),
        "epochs": r.NON_NEGATIVE | r.NULL,
        "max_time": r.DURATION | r.NULL,
        "batch_size": r.whole(1, 2**24),
        "accumulate": r.whole(1, 2**16),
    },
    "average": {"decay": r.INSIDE_UNIT | r.NULL},
    "nonfinite": {"policy": r.one_of("skip", "zero", "stop"), "patience": r.COUNT},
    "eval": {"every": r.COUNT | r.NULL},
    "early_stopping": {"patience": r.COUNT | r.NULL, "min_delta": r.NON_NEGATIVE},
    "log": {"every": r.COUNT | r.NULL, "layers": r.FLAG, "histograms": r.FLAG},
    "checkpoint": {
        "every": r.COUNT | r.NULL,
        "minutes": r.POSITIVE | r.NULL,
        "keep": r.COUNT,
        "metric": r.TEXT | r.NULL,
    },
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
    "data": {
        "path": r.PATH | r.NULL,
        "val_fraction": r.BELOW_ONE,
        "split_seed": r.whole(0),
        "normalize": r.FLAG,
    },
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
        **dict.fromkeys(
            ["nesterov", "amsgrad", "centered", "relative_step", "exclude_embeddings"], r.FLAG
        ),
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
        "cycles": r.whole(1, 1000),
        "stretch": r.number("a number from 1 to 1024", lambda x: 1 <= x <= 1024),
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
    "tracking": {
        "uri": r.TEXT | r.NULL,
        "experiment": r.matching("text of up to 200 characters", r".{1,200}"),
        "tags": r.mapping_to(r.TEXT | r.FLAG),
        "artifacts": r.one_of("all", "best", "none"),
    },
}

# Sections that hold named entries, and the section that each entry belongs to.
_ENTRIES = {
    "roles": "",
    "groups": "groups",
    "transforms": "transforms",
    "penalties": "penalties",
    "constraints": "constraints",
    "terms": "loss",
}
# The runner itself reads these keys, so their rules hold for a user's component too.
_ALWAYS = {"match", "exclude", "threshold", "learning_rate", "warmup", "weight"}
_ALWAYS |= {"path", "val_fraction", "split_seed", "normalize"}
_HINTS = {"threshold": " To turn clipping off, use clip=none."}


def check_types(node: Config, section: str = "", prefix: str = "") -> None:
    """Check every value, and put it in its standard form in place."""
    rules = SCHEMA.get(section, {})
    for key, value in options(node).items():
        name, own = prefix + key, is_users(node)
        if isinstance(value, dict) and key in _ENTRIES and not own:
            for entry, child in value.items():
                check_types(child, _ENTRIES[key], f"{name}.{entry}.")
        elif isinstance(value, dict) and (not section or "kind" in value) and not own:
            check_types(value, key, f"{name}.")
        elif value == "???":
            raise ConfigError(f"{prefix[:-1]}={node.get('kind')} needs {name}. Add {name}=…")
        elif key in rules and (not own or key in _ALWAYS):
            node[key] = convert(rules[key], name, value)


def convert(rule: r.Rule, name: str, value: object) -> object:
    try:
        return rule.convert(value)
    except (ValueError, TypeError):
        shown = "null" if value is None else repr(redact(value))
        hint = _HINTS.get(name.rpartition("clip.")[2], "")
        raise ConfigError(f"{name} must be {rule.expected}, not {shown}.{hint}") from None
