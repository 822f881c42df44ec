"""The keys that shape an update."""

from dataclasses import replace

from runner.config import rules as r
from runner.config.keys.key import Key, Keys

_SELECTION: Keys = {
    "match": Key(r.PATTERN | r.NULL, "Only variables whose path holds this.", always=True),
    "exclude": Key(r.PATTERN | r.NULL, "Not variables whose path holds this.", always=True),
}
_THRESHOLD = Key(
    r.POSITIVE,
    "The limit, as each choice says.",
    always=True,
    variable=True,
    hint="To turn clipping off, use clip=none.",
)

SECTIONS: dict[str, Keys] = {}
SECTIONS["loss"] = {
    "terms": Key(r.ANY, "The losses of a sum, each with its own keys."),
    "weight": Key(r.POSITIVE, "Multiplies the loss.", always=True),
    "label_smoothing": Key(r.BELOW_ONE, "The share of a label spread over all classes."),
    "class_weights": Key(
        r.one_of("balanced") | r.list_of(r.NON_NEGATIVE) | r.NULL,
        "Multiplies an example's loss, by its class in sorted order.",
        older=None,
        added_to="binary_cross_entropy",
    ),
    "ignore_class": Key(
        r.whole(-(2**31)) | r.TEXT | r.NULL,
        "A label that counts for nothing in the loss and the scores, such as 255 or -100.",
        forkable=False,
        older=None,
    ),
    "delta": Key(r.POSITIVE, "The error at which the loss turns from squared to absolute."),
    "quantile": Key(r.INSIDE_UNIT, "The quantile to predict."),
    "power": Key(r.number("a number from 1 up", lambda x: x >= 1), "The error's exponent."),
    "lower": Key(r.BELOW_ONE, "Errors below this quantile of the batch are left out."),
    "upper": Key(r.FRACTION, "Errors above this quantile of the batch are left out."),
}
SECTIONS["optimizer"] = {
    "learning_rate": Key(
        r.NON_NEGATIVE | r.one_of("auto"),
        "The rate, which the schedule multiplies. `auto` finds it by "
        "[short trials](rescue.md#finding-a-learning-rate).",
        always=True,
        variable=True,
    ),
    "lazy": Key(
        r.FLAG,
        "Updates only the rows of an embedding that have a gradient: those that the batch looked "
        "up. Plain SGD and Adagrad do so anyway, as for them that is exact.",
        always=True,
        older=False,
    ),
    "weight_decay": Key(r.NON_NEGATIVE | r.NULL, "Decoupled, and scaled by the learning rate."),
    "momentum": Key(r.BELOW_ONE, "The share of the last update that is kept."),
    "nesterov": Key(r.FLAG, "Uses Nesterov's momentum."),
    "beta_1": Key(r.BELOW_ONE, "The decay of the first moment."),
    "beta_2": Key(r.BELOW_ONE, "The decay of the second moment, or of Lion's momentum."),
    "rho": Key(r.BELOW_ONE, "The decay of the mean square."),
    "epsilon": Key(r.POSITIVE, "Keeps the divisor above 0."),
    "amsgrad": Key(r.FLAG, "Never lets the second moment shrink."),
    "centered": Key(r.FLAG, "Divides by the gradient's deviation, not its root mean square."),
    "initial_accumulator_value": Key(r.NON_NEGATIVE, "Where the sum of squares starts."),
    "beta_2_decay": Key(r.NON_POSITIVE, "The second moment decays by 1 − step^this."),
    "epsilon_1": Key(r.POSITIVE, "Added to the squared gradient."),
    "epsilon_2": Key(r.POSITIVE, "The least size of weights that a step is relative to."),
    "clip_threshold": Key(r.POSITIVE, "The limit on an update's root mean square."),
    "learning_rate_power": Key(r.NON_POSITIVE, "How the rate falls with the sum of squares."),
    "l1_regularization_strength": Key(r.NON_NEGATIVE, "The L1 term, which zeroes weights."),
    "l2_regularization_strength": Key(r.NON_NEGATIVE, "The L2 term that steadies updates."),
    "l2_shrinkage_regularization_strength": Key(r.NON_NEGATIVE, "The L2 term on weights' size."),
    "beta": Key(r.NON_NEGATIVE, "Added to the divisor of each weight's rate."),
    "ns_steps": Key(r.whole(1, 100), "Newton-Schulz iterations."),
    "rms_rate": Key(r.NON_NEGATIVE | r.NULL, "Scales updates to this root mean square."),
    "adam_beta_1": Key(r.BELOW_ONE, "`beta_1` for the variables that AdamW updates."),
    "adam_beta_2": Key(r.BELOW_ONE, "`beta_2` for those."),
    "adam_weight_decay": Key(r.NON_NEGATIVE | r.NULL, "Their weight decay."),
    "adam_lr_ratio": Key(r.POSITIVE, "Their learning rate over the others'."),
    "exclude_layers": Key(r.list_of(r.PATTERN) | r.NULL, "Variables to leave to AdamW."),
    "exclude_embeddings": Key(r.FLAG, "Leaves embeddings to AdamW."),
}
SECTIONS["schedule"] = {
    "warmup": Key(r.whole(0), "Steps over which the rate first rises in a line.", always=True),
    "steps": Key(r.COUNT | r.NULL, "Its span T. By default the run after warm-up.", planned=True),
    "final": Key(r.NON_NEGATIVE, "The factor that it falls to."),
    "rate": Key(r.POSITIVE, "The decay over T."),
    "staircase": Key(r.FLAG, "Changes only at multiples of T."),
    "power": Key(r.POSITIVE, "The exponent of 1 − step / T."),
    "cycle": Key(r.FLAG, "T grows to its next multiple when it is passed."),
    "boundaries": Key(
        r.list_of(r.whole(0)) | r.NULL,
        "The steps at which the factor changes, warm-up included.",
        planned=True,
    ),
    "factors": Key(r.list_of(r.NON_NEGATIVE), "One more than the boundaries."),
    "cycles": Key(r.whole(1, 100), "Cosines that fill T."),
    "stretch": Key(
        r.number("a number from 1 to 100", lambda x: 1 <= x <= 100),
        "Each cycle's length over the last one's.",
    ),
    "shrink": Key(r.POSITIVE, "Each cycle's height over the last one's."),
    "periods": Key(r.POSITIVE, "Periods of the cosine in T."),
    "alpha": Key(r.NON_NEGATIVE, "Added to the linear part."),
    "beta": Key(r.NON_NEGATIVE, "Added to the whole factor."),
    "variance": Key(r.NON_NEGATIVE, "The first variance of the noise on `alpha`."),
    "decay": Key(r.NON_NEGATIVE, "That variance falls as (1 + step)^−decay."),
    "factor": Key(r.INSIDE_UNIT, "Multiplies the rate at each plateau."),
    "patience": Key(r.COUNT, "Validations without improvement that make a plateau."),
    "min_delta": Key(r.NON_NEGATIVE, "The least change that is an improvement."),
}
SECTIONS["clip"] = _SELECTION | {
    "threshold": _THRESHOLD,
    "min": Key(r.NON_POSITIVE | r.NULL, "The lower bound, in place of −threshold."),
    "max": Key(r.NON_NEGATIVE | r.NULL, "The upper bound, in place of threshold."),
    "exempt_last_layer": Key(r.FLAG, "Leaves the last layer unclipped."),
    "percentile": Key(
        r.number("a number from 0 to 100", lambda x: 0 <= x <= 100),
        "The percentile of recent unclipped norms that is the limit.",
    ),
    "window": Key(r.whole(1, 1_000_000), "How many norms are recent."),
}
SECTIONS["transforms"] = SECTIONS["clip"] | {
    "threshold": replace(_THRESHOLD, variable=False, hint=""),
    "stddev": Key(r.NON_NEGATIVE, "The noise's first standard deviation."),
    "anneal": Key(r.NON_NEGATIVE, "Its variance falls as (1 + step)^−anneal."),
    "factor": Key(r.NUMBER, "Multiplies the gradient."),
}
SECTIONS["penalties"] = _SELECTION | {"weight": Key(r.NUMBER, "Multiplies it.", always=True)}
SECTIONS["constraints"] = _SELECTION | {
    "min": Key(r.NUMBER, "The least weight."),
    "max": Key(r.NUMBER, "The greatest weight, or the greatest norm of a unit."),
}
SECTIONS["groups"] = _SELECTION | {
    "lr_multiplier": Key(r.NON_NEGATIVE, "Multiplies the group's learning rate."),
    "optimizer": Key(r.ANY, "The group's own optimizer, with its keys beneath."),
    "frozen": Key(
        r.FLAG,
        "Keeps the group's variables as they are. Any other group frees those that a pretrained "
        "model was saved with as frozen.",
    ),
}
SECTIONS["precision"] = {
    "loss_scale": Key(
        r.number("a number from 1 to 16777216", lambda x: 1 <= x <= 2**24), "The first loss scale."
    ),
    "dynamic": Key(r.FLAG, "Halves the scale on overflow, and doubles it after a good stretch."),
    "growth_interval": Key(r.COUNT, "Good updates in such a stretch."),
}
SECTIONS["strategy"] = {
    "replicas": Key(r.whole(1, 64) | r.NULL, "By default every GPU. A CPU needs a number.")
}
SECTIONS["average"] = {
    "decay": Key(
        r.INSIDE_UNIT | r.NULL,
        "Keeps an exponential average of the weights, which is what is validated and loaded.",
    )
}
SECTIONS["nonfinite"] = {
    "policy": Key(
        r.one_of("skip", "zero", "stop"),
        "On a non-finite loss or gradient: skip the update, zero the bad entries, or end the run.",
    ),
    "patience": Key(r.COUNT, "Bad updates in a row after which the run has diverged."),
}
