"""Scripts in the styles of Keras's examples, which must end as they do under plain Python."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from runner.runs.run import Run
from support import process

EXAMPLES = Path(__file__).parent / "examples"


def result(output):
    return float(re.search(r"^Result: (\S+)", output, re.MULTILINE)[1])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", sorted({f.name for f in EXAMPLES.glob("*.py")} - {"shapes.py"}))
def test_a_script_reaches_its_plain_result_and_a_rerun_gives_the_same(name, project):
    for folder in ("plain", "ours"):
        shutil.copytree(EXAMPLES, folder)
    environment = os.environ | {"MPLBACKEND": "agg", "TMPDIR": str(project)}
    plain = subprocess.run(
        [sys.executable, name], cwd="plain", env=environment, capture_output=True, text=True
    )
    words = "train", f"script={name}", "name=run", "clip=global_norm", "clip.threshold=1e6"
    first, again = (process(*words, "tracking=none", cwd="ours", env=environment) for _ in "12")
    assert (plain.returncode, first.code, again.code) == (0, 0, 0), first.err + again.err
    assert result(first.out) == pytest.approx(result(plain.stdout), abs=0.1)
    assert result(again.out) == result(first.out)
    assert Run("ours/outputs/run").trace().filter(like="grad/norm").gt(0).any(axis=None)
