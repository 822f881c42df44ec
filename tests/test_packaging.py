import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import ROOT, write

pytestmark = pytest.mark.slow

UV = [sys.executable, "-m", "uv"]
PROGRAM = """
import keras, numpy as np, runner

x = np.linspace(-1, 1, 32)[:, None]
model = keras.Sequential([keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.3), "mse")
{fit}
print(runner.__file__, model.layers[0].kernel.numpy().item(), model.layers[0].bias.numpy().item())
"""


def run(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **keywords)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in ("runner", "conf", "models"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*UV, "build", "--wheel", "--out-dir", folder, source)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def env(wheel):
    """A new environment, which borrows the libraries but not this checkout's editable install."""
    folder = wheel.with_name("env")
    run(*UV, "venv", "--python", sys.executable, folder)
    run(*UV, "pip", "install", "--python", folder, "--no-deps", wheel)
    (packages,) = folder.glob("lib/*/site-packages")
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    (packages / "libraries.pth").write_text("\n".join(libraries))
    return folder


def run_installed(*command):
    settings = {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "XLA_", "PYTHON"))}
    return run(*command, env=settings)


def test_the_wheel_is_whole(source, wheel):
    expected = {
        f"runner/{file.relative_to(source).as_posix().removeprefix('runner/')}"
        for name in ("runner", "conf", "models")
        for file in (source / name).rglob("*")
        if file.is_file()
    }
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name
    } == expected


def test_the_wheel_trains_in_an_empty_folder(env, project):
    done = run_installed(env / "bin/runner", "train", "optimizer=adam", "clip=global_norm")
    (summary,) = project.glob("outputs/*/summary.json")
    assert json.loads(summary.read_text())["metrics"]["val/accuracy"] >= 0.95
    assert [path.name for path in project.iterdir()] == ["outputs"]
    assert (project / "outputs/mlflow.db").exists()
    starts = {line.split()[0] for line in done.stderr.splitlines()}
    assert starts == {"run", "data", "model", "task", "update", "steps", "device", "mlflow", "step"}
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("command", "fit"),
    [
        (
            "python line.py",
            "runner.fit(model, x, 2 * x + 3, epochs=40, verbose=0, overrides=['tracking=none'])",
        ),
        (
            "runner train script=line.py tracking=none",
            "model.fit(x, 2 * x + 3, epochs=40, verbose=0)",
        ),
    ],
    ids=["runner.fit", "script"],
)
def test_the_wheel_fits_a_users_program(env, project, command, fit):
    write("line.py", PROGRAM.format(fit=fit))
    program, *words = command.split()
    done = run_installed(env / "bin" / program, *words)
    (said,) = (line for line in done.stdout.splitlines() if line.startswith(str(env)))
    assert list(map(float, said.split()[-2:])) == pytest.approx([2, 3], abs=0.01)
    (summary,) = project.glob("outputs/*/summary.json")
    assert [json.loads(summary.read_text())[key] for key in ("status", "step")] == ["finished", 40]
