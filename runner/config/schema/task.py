"""The keys of tasks that learn from arrays."""

from runner.config import rules as r

SECTIONS: dict[str, dict[str, r.Rule]] = {}
