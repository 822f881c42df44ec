import shutil
import subprocess
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from runner.script.working_folder import WorkingFolder
from support import write

LARGE = "x" * 2**21


def contents(folder):
    names = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {str(name): (folder / name).read_bytes() for name in names if "job" not in name.parts}


@pytest.fixture
def job(project):
    """A job's folder. The project around it must be the same afterwards."""
    for name in ("work/train.py", "work/best.txt", "work/logs/old.txt", "common/table.csv"):
        write(name, "old")
    write("work/large.txt", LARGE)
    for number in range(250):
        write(f"work/pictures/cats/{number}.png", "cat")
    with h5py.File("work/large.h5", "w") as file:
        file["x"] = np.zeros(2**18)
    before = contents(project)
    yield project / "work" / "outputs" / "job"
    assert contents(project) == before
    assert not (project / "work/outputs/job/.work").exists()


def entered(job):
    return WorkingFolder(job, job.parents[1]).entered(job.parents[1] / "train.py")


def test_what_is_read_is_the_projects_and_what_is_written_is_the_jobs(job):
    with entered(job) as script:
        assert Path("../common/table.csv").read_text() == "old"
        assert len(list(Path("pictures").rglob("*.png"))) == 250
        (script.resolve().parent / "beside.txt").write_text("new")
        subprocess.run("echo new > best.txt; echo new > logs/new.txt", shell=True, check=True)
        with Path("large.txt").open("a") as file:
            file.write("y")
        with h5py.File("large.h5", "a") as file:
            file["y"] = 1
        Path("pictures/index.txt").write_text("new")
        assert len(list(Path("pictures").rglob("*.png"))) == 250
        Path("../common/table.csv").write_text("new")
        Path("outputs/model.txt").write_text("new")
    written = contents(job / "files")
    assert set(written) == {
        *("beside.txt", "best.txt", "logs/new.txt", "large.txt", "large.h5"),
        *("pictures/index.txt", "_up_/common/table.csv", "outputs/model.txt"),
    }
    assert written["large.txt"].decode() == LARGE + "y"


def test_deleting_and_renaming_leave_the_project_alone(job):
    with entered(job):
        Path("pictures/cats/0.png").unlink()
        Path("pictures/cats/1.png").rename("moved.png")
        assert Path("moved.png").read_text() == "cat"
        shutil.rmtree("pictures")
        shutil.rmtree("logs")
        assert not Path("pictures").exists()


def test_a_second_try_finds_what_a_killed_one_wrote(job):
    folder = WorkingFolder(job, job.parents[1])
    folder.collect = lambda: None  # As if it were killed.
    with folder.entered(job.parents[1] / "train.py"):
        write("logs/deep/best.txt", "first")
        write("../common/table.csv", "first")
    for _ in range(2):
        with entered(job):
            assert Path("logs/deep/best.txt").read_text() == "first"
            assert Path("../common/table.csv").read_text() == "first"
    assert set(contents(job / "files")) == {"_up_/common/table.csv", "logs/deep/best.txt"}


def test_weights_at_an_absolute_path_are_read_back_whatever_another_job_saves(
    job, tmp_path_factory
):
    shared = tmp_path_factory.mktemp("common") / "best.weights.h5"
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    with entered(job):
        model.save_weights(shared)
        saved = model.get_weights()
        assert shared.exists()
        shared.write_text("another job's")
        model.set_weights([weight + 1 for weight in saved])
        model.load_weights(shared)
    np.testing.assert_array_equal(model.get_weights()[0], saved[0])
