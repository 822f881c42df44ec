"""A project that version 0.1.0 stored, with models and losses that a new run treats otherwise.

Its runs ended at step 2. `answers.json` has what that version's models answered then, and after it
had resumed them to step 5.
"""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from trials import resumed

import runner
from runner import machine
from support import ROOT

STORED = ROOT / "tests/formats/own_code"
ANSWERS = json.loads((STORED / "answers.json").read_text())


@pytest.mark.parametrize("name", ANSWERS)
def test_a_stored_run_answers_and_resumes_with_the_meaning_it_was_trained_with(name):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    run = runner.Run(Path("runs").rename("outputs") / name)
    x = runpy.run_path("own.py")["STEPS" if name == "masked" else "X"][:3]
    np.testing.assert_allclose(runner.load(run, "last")(x), ANSWERS[name]["2"], atol=1e-4)
    resumed(run, "train.steps=5", f"threads={machine.cores()}")
    np.testing.assert_allclose(runner.load(run, "last")(x), ANSWERS[name]["5"], atol=1e-4)
