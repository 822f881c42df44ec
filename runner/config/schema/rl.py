"""The keys of reinforcement learning."""

from runner.config import rules as r

SECTIONS: dict[str, dict[str, r.Rule]] = {}
