"""The keys that `data=csv` adds to those of other sources."""

from runner.config import rules as r

SECTIONS: dict[str, dict[str, r.Rule]] = {}
