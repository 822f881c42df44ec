"""pytest passes over some folders and names without a word, such as a folder called `build`."""

import re
from pathlib import Path

import pytest

# test_clusters.py runs these in a network namespace.
RUN_ELSEWHERE = {"cluster_scenarios.py"}


def test_every_file_with_tests_is_collected(pytestconfig):
    if pytestconfig.args_source != pytest.Config.ArgsSource.TESTPATHS:
        pytest.skip("only some files were asked for")
    written = {
        file
        for file in Path(__file__).parent.rglob("*.py")
        if re.search(r"^\s*def test_(?!step\()", file.read_text(), re.MULTILINE)
        and file.name not in RUN_ELSEWHERE
    }
    assert sorted(written - pytestconfig.collected_files) == []
