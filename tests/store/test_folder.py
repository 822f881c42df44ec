import itertools
from pathlib import Path

import numpy as np
import pytest

from runner import ConfigError, Run
from runner.runs.find import find
from runner.store import FORMAT
from runner.store.checkpoints import Checkpoint, Checkpoints, DamagedCheckpoint
from runner.store.files import replacing, write_text
from runner.store.folder import folder_name
from support import cli


def test_a_write_that_fails_leaves_the_old_file_whole(project):
    write_text(Path("file"), "old")
    with pytest.raises(OSError, match="full"), replacing(Path("file")) as file:
        file.write(b"ne")
        raise OSError("full")
    assert [(file.name, file.read_text()) for file in project.iterdir()] == [("file", "old")]


def test_a_run_is_running_only_while_something_owns_it():
    run = Run.create(Path("outputs/a"), {}, {})
    with run.owned():
        assert run.summary["status"] == Run(run.dir).summary["status"] == "running"
    assert run.summary["status"] == "interrupted"


def test_a_later_format_asks_for_an_upgrade():
    run = Run.create(Path("outputs/a"), {"format": FORMAT + 1}, {})
    with pytest.raises(ConfigError, match="Upgrade"):
        _ = run.summary


def test_names_stay_apart_and_inside_the_output_folder():
    names = ["a/b", "a_b", "a b", "..", "../up", ".hidden", "mlflow.db", "last", "x" * 300, "é"]
    folders = [folder_name(name) for name in names]
    assert len(set(folders)) == len(names)
    for name, folder in zip(names, folders, strict=True):
        run = Run.create(Path("outputs", folder), {}, {})
        assert run.dir.resolve().parent == Path("outputs").resolve()
        assert name == "last" or find(name, Path("outputs")).dir == run.dir


def test_an_ambiguous_start_lists_the_candidates():
    for name in ("deep-1", "deep-2"):
        Run.create(Path("outputs", name), {}, {})
    with pytest.raises(ConfigError, match="deep-1, deep-2"):
        find("deep-", Path("outputs"))


def test_the_name_of_a_run_that_has_lost_its_summary_is_not_the_start_of_another():
    lost, other = (Run.create(Path("outputs", n), {}, {"config.yaml": ""}) for n in ("a1", "a10"))
    (lost.dir / "summary.json").unlink()
    (lost.dir / "trace").mkdir(exist_ok=True)
    with pytest.raises(ConfigError, match=r"a1 has lost its summary\.json"):
        find("a1", Path("outputs"))
    assert find("a", Path("outputs")).dir == other.dir


@pytest.mark.slow
def test_one_damaged_summary_does_not_hide_the_other_runs(train):
    good, bad = (train("train.steps=0", f"name={name}") for name in ("good", "bad"))
    (bad.dir / "summary.json").write_text('{"format": 1, "sta')
    result = cli("runs")
    assert (result.code, good.dir.name in result.out) == (0, True)
    assert "bad/summary.json" in result.err


def test_a_checkpoint_with_any_one_byte_changed_is_whole_or_damaged():
    checkpoints = Checkpoints(Path())
    checkpoints.save(Checkpoint({"kernel": np.arange(3.0)}, {"step": 7}))
    whole, damaged = checkpoints.file(7).read_bytes(), 0
    for place, mask in itertools.product(range(len(whole)), (1, 8, 12, 14, 255)):
        changed = bytearray(whole)
        changed[place] ^= mask
        checkpoints.file(7).write_bytes(changed)
        try:
            found = checkpoints.read(7)
        except DamagedCheckpoint:
            damaged += 1
        else:
            assert (found.state["kernel"].tolist(), found.step) == ([0, 1, 2], 7)
    assert damaged > len(whole)
