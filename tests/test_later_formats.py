"""The kinds of run that came with format 2 still open, and go on to where their twins ended.

Each in tests/formats/2/later was killed part of the way. `losses.json` has its twin's later losses.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import runner
from campaign.kinds import succeed
from runner import Run, machine
from support import tiered

STORED = Path(__file__).with_name("formats") / "2" / "later"
KINDS = ["fit", "script", "frozen", "rescued", "adapters", "collects"]
PROGRAMS = {"fit": ["two_models.py", "fit"], "collects": ["collects.py"]}


@pytest.mark.parametrize("name", tiered(KINDS, exhaustive=["adapters"]))
def test_a_run_loads_and_goes_on_to_where_its_twin_ended(name):
    if name == "adapters":
        pytest.importorskip("tokenizers", reason="needs the extra hub")
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    Path("runs").rename("outputs")
    run = Run(f"outputs/{name}")
    past = run.trace()
    stored = [array.tobytes() for array in run.checkpoint("last").state.values()]
    assert all(array.tobytes() in stored for array in runner.load(run, "last").get_weights()[-2:])

    words = ["resume", name, f"threads={machine.cores()}"]
    succeed(*PROGRAMS.get(name, words))
    assert run.summary["status"] == "finished"
    assert [one["step"] for one in run.summary["rescues"]] == [220] * (name == "rescued")
    assert run.trace()[: len(past)][past.columns].equals(past)
    twin = json.loads(Path("losses.json").read_text())[name]
    np.testing.assert_allclose(run.trace()["train/loss"][len(past) :], twin, rtol=1e-3)
