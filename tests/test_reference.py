"""docs/reference is what its generator writes, and every key is both declared and in `conf/`."""

import runpy

import pytest

from runner.config import options
from runner.config.catalog import built_in, built_in_defaults
from runner.config.keys import KEYS
from support import ROOT

REFERENCE = ROOT / "docs/reference"


def test_the_pages_are_current():
    pages = runpy.run_path(str(REFERENCE / "generate.py"))["pages"]()
    stored = {name: (REFERENCE / name).read_text("utf-8") for name in pages}
    assert stored == pages, "run `python docs/reference/generate.py`"


@pytest.mark.parametrize("section", [name for name in KEYS if name])
def test_the_declared_keys_are_those_that_have_defaults(section):
    groups = [section, "clip"] if section == "transforms" else [section]
    lacking = [n for n in KEYS[section] if not any(built_in_defaults(g, n) for g in groups)]
    assert lacking == []
    for node in built_in().options(section).values():
        assert options(node).keys() <= KEYS[section].keys()
