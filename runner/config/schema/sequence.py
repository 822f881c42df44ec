"""The keys of text, and of models of sequences."""

from runner.config import rules as r

SECTIONS: dict[str, dict[str, r.Rule]] = {}
