import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import ROOT


def run(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **keywords)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_the_wheel_is_whole_and_trains_in_an_empty_folder(project):
    source, empty = project / "source", project / "empty"
    for name in ("runner", "conf", "models"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        f"runner/{file.relative_to(source).as_posix().removeprefix('runner/')}"
        for file in source.rglob("*")
        if file.is_file()
    }
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    uv = [sys.executable, "-m", "uv"]
    run(*uv, "build", "--wheel", "--out-dir", project, source)
    (wheel,) = project.glob("*.whl")
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name
    } == expected

    # A new environment, which borrows the libraries but not this checkout's editable install.
    run(*uv, "venv", "--python", sys.executable, project / "env")
    run(*uv, "pip", "install", "--python", project / "env", "--no-deps", wheel)
    (packages,) = (project / "env").glob("lib/*/site-packages")
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    (packages / "libraries.pth").write_text("\n".join(libraries))
    empty.mkdir()
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("TF_", "PYTHON"))
    }
    done = run(
        project / "env/bin/runner",
        "train",
        "optimizer=adam",
        "clip=global_norm",
        cwd=empty,
        env=environment,
    )

    (summary,) = empty.glob("outputs/*/summary.json")
    assert json.loads(summary.read_text())["metrics"]["val/accuracy"] >= 0.95
    assert [path.name for path in empty.iterdir()] == ["outputs"]
    assert (empty / "outputs/mlflow.db").exists()
    starts = {line.split()[0] for line in done.stderr.splitlines()}
    assert starts == {"run", "data", "model", "task", "update", "steps", "device", "mlflow", "step"}
    assert "\x1b" not in done.stdout + done.stderr
