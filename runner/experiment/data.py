"""Loads the configured data. A built-in source needs no TensorFlow for that."""

import inspect
import logging
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from runner.config import Config, is_unused, is_users, loss_terms
from runner.config.catalog import Catalog
from runner.data import own
from runner.data.dataset import Dataset, Source, Spec
from runner.data.prepare import Wanted, for_one_target, prepare
from runner.errors import ConfigError, listed
from runner.experiment import components, environment, hub, origin, runtime
from runner.nn import keras_losses
from runner.runs.run import Run

log = logging.getLogger(__name__)

_PREPARATION = ("val_fraction", "split_seed", "normalize", "group_duplicates")


def load(config: Config) -> Dataset:
    """The data set. A run that is continued keeps the encoding and scaling that it stored."""
    if environment.is_needed(config):
        return environment.load(config)
    if config["data"]["kind"] == "none":
        return Dataset({}, Spec((), 0, "nothing"), {"data": "none"})
    preparation = {key: config["data"][key] for key in _PREPARATION}
    preparation |= for_loss(config)
    source, stored = read_source(config), _stored(config)
    if source.stream and not source.stream.holdout:
        preparation["val_fraction"] = 0
    data = prepare(source, predicts(config), **preparation)
    if stored:  # A stream's sample may be another this time.
        data = replace(data, spec=_scaled_as(stored, data.spec, bool(source.stream)))
    return source.stream.attached(data) if source.stream else data


def _stored(config: Config) -> Spec | None:
    folder = config["data"].get("_run_")
    return origin.stored_spec(Run(folder)) if folder else None


def _scaled_as(stored: Spec, spec: Spec, sampled: bool) -> Spec:
    if (stored.predicts, stored.outputs) != (spec.predicts, spec.outputs):  # A fork's other loss.
        return spec
    scalings: tuple[str, ...] = "input_scaling", "target_scaling", "inputs", "heads"
    scalings += ("vocabulary", "class_counts") if sampled else ()
    return replace(spec, **{name: getattr(stored, name) for name in scalings})


def read_source(config: Config) -> Source:
    """Calls the configured source."""
    node = config["data"]
    if is_users(node):
        # It may use TensorFlow, whose threads and devices can't be set after the first operation.
        runtime.start(config)
        components.locate(node, "data")
        import keras

        keras.utils.set_random_seed(node["split_seed"])  # An unseeded shuffle must repeat too.
    read = components.bound(node, "data", without=(*_PREPARATION, "class_weight", "read_ahead"))
    # A source that splits or scales for itself asks for these by naming them as parameters.
    asked = inspect.signature(read).parameters
    offered: dict[str, Any] = {key: node[key] for key in _PREPARATION if key in asked}
    if "normalize" in asked and "_raw_" in node:  # Its targets are still scaled, by `prepare`.
        offered["normalize"] = False
    if "predicts" in asked:
        offered["predicts"] = for_one_target(predicts(config))
    if columns := inherited_columns(config):
        offered["inherited"] = columns
    if preparation := hub.for_source(config):
        offered["hub"] = preparation
    if _is_table(node) and (stored := _stored(config)):
        offered["stored"] = stored.encoding
    components.check_call(read, node, "data", **offered)
    if isinstance(result := read(**offered), Source):
        return result
    given = own.splits_of(result, node["_target_"])
    if not any(map(own.is_stream, given.values())):
        return own.source_of(given)
    from runner.data import own_streams

    def again(name: str) -> Any:
        result = _seeded(lambda: read(**offered), node["split_seed"])
        return own.splits_of(result, node["_target_"])[name]

    return own_streams.source_of(
        given, again, node, predicts(config), config["train"]["keras_semantics"]
    )


def _seeded(function: Callable[[], Any], seed: int) -> Any:
    """So that a source splits as it did before, while its generators go on to new draws."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        return function()
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def inherited_columns(config: Config) -> list[Config] | None:
    """The fitted columns of the run that is fine-tuned, by which a table is then encoded."""
    return origin.table_columns(config) if _is_table(config["data"]) else None


def _is_table(node: Config) -> bool:
    return str(node.get("_target_")).startswith("runner.data.table.")


def predicts(config: Config) -> Wanted:
    """The kind of target that the task or the loss needs, if it says. A sum's terms each say."""
    if wanted := config["task"].get("_predicts_"):
        return wanted
    kinds = {
        name: term.get("_predicts_") or _expects(config, term).predicts
        for name, term in loss_terms(config).items()
    }
    return kinds if config["loss"]["kind"] == "sum" else kinds[config["loss"]["kind"]]


def for_loss(config: Config) -> dict[str, Any]:
    """Whether the loss can learn from rows of probabilities, and the labels that it ignores."""
    if is_unused(config, "loss") or config["task"].get("_predicts_"):
        return {}
    terms = loss_terms(config)
    return {
        "soft_labels": any(
            term["kind"] in ("auto", "cross_entropy") or _expects(config, term).one_hot
            for term in terms.values()
        ),
        "ignored": {name: ignored_class(config, term) for name, term in terms.items()},
    }


def ignored_class(config: Config, term: Config) -> str | int | None:
    """The label that counts for nothing in a term of the loss. A user's code sees to its own."""
    is_ours = config["train"]["keras_semantics"] or str(term["_target_"]).startswith("runner.")
    return term.get("ignore_class") if is_ours and not is_users(term) else None


def _expects(config: Config, term: Config) -> keras_losses.Expects:
    known = config["train"]["keras_semantics"] and keras_losses.expects(term.get("_target_") or "")
    return known or keras_losses.UNKNOWN


def with_loss_chosen(config: Config, spec: Spec) -> Config:
    """The config with `loss=auto` replaced by the loss that suits the targets."""

    def suited(head: Spec) -> Config:
        node = Catalog().option("loss", "cross_entropy" if head.classes else "mse")
        return node | ({"_guessed_": True} if is_users(config["model"]) else {})

    if is_unused(config, "loss"):
        return config
    if config["loss"]["kind"] != "auto":
        _check_terms(config, spec)
        return config
    if not spec.heads:
        return config | {"loss": suited(spec)}
    terms = {name: suited(head) for name, head in spec.heads.items()}
    return config | {"loss": Catalog().option("loss", "sum") | {"terms": terms}}


def with_classes(config: Config, head: str) -> Config | None:
    """The config with cross-entropy for this output, if `loss=auto` had guessed another loss."""
    loss, wanted = config["loss"], Catalog().option("loss", "cross_entropy")
    term = loss.get("terms", {}).get(head, loss)
    if not term.get("_guessed_") or (
        term["kind"] == "compiled" and predicts(config | {"loss": term})
    ):
        return None
    if term["kind"] == "compiled":
        wanted = term | {"_predicts_": "classes"}
    return config | {"loss": loss | {"terms": loss["terms"] | {head: wanted}} if head else wanted}


def terms_for(config: Config, head: str | None) -> dict[str, Config]:
    """The loss terms of an output: the one named after it, or else all of them."""
    terms = loss_terms(config)
    return {terms[head]["kind"]: terms[head]} if head in terms else terms


def _check_terms(config: Config, spec: Spec) -> None:
    terms = loss_terms(config)
    named = any(name != term["kind"] for name, term in terms.items())
    if spec.heads and named and terms.keys() != spec.heads.keys():
        example = " ".join(f"loss.terms.{name}=…" for name in spec.heads)
        raise ConfigError(
            f"The loss has the terms {listed(terms)}, and the data has the outputs "
            f"{listed(spec.heads)}. Give each output one: loss=sum {example}"
        )


def check_unchanged(then: dict[str, str], data: Dataset, advice: str) -> None:
    """Refuses data that differs from `then`, the fingerprint that a run recorded.

    A stream need not repeat, so only its form must be the same.
    """
    if data.stream and then != data.fingerprint:
        log.warning("The held-out examples are not those that the run began with.")
    for part in ["stream"] if data.stream else then | data.fingerprint:
        old, new = then.get(part, "absent"), data.fingerprint.get(part, "absent")
        if old != new:
            raise ConfigError(
                f"The data has changed since the run began: {part} was {old} and is now {new}. "
                + advice
            )
