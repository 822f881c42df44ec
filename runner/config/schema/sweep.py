"""The keys of sweeps and searches."""

from runner.config import rules as r

SECTIONS: dict[str, dict[str, r.Rule]] = {}
