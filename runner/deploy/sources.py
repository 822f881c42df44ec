"""Reads data to score. Unlike training data, it is not split, and need not have two classes."""

from runner.build.data import read_source
from runner.config import Config, is_users
from runner.data.dataset import Spec, Split
from runner.data.prepare import own_splits


def read(config: Config, spec: Spec) -> tuple[dict[str, Split], dict[str, str]]:
    """The source's own splits, and the fingerprint that a run on it would record."""
    node = config["data"]
    if spec.encoding and spec.encoding["kind"] == "images" and not is_users(node):
        from runner.data.images import read_to_score

        return own_splits(read_to_score(node["path"], spec.encoding["shape"], spec.predicts))
    return own_splits(read_source(config))
