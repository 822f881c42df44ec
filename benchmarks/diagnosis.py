"""Scores `runner diagnose` on real runs: planted faults, the advice for them, and healthy runs."""

import argparse
import contextlib
import hashlib
import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.analysis.diagnose.examine import examine
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.execute import fit
from runner.experiment.build import ProgramCache
from runner.experiment.start import start
from runner.runs.run import Run


@dataclass(frozen=True)
class Fault:
    """`kind` must be the first warning, and its advice must lower the final value of `score`."""

    overrides: str
    kind: str
    score: str = "val/loss"


CLEAN, CORRUPT, LARGE = (f"data=npz data.path={name}.npz" for name in ("clean", "corrupt", "large"))
GAN = "task=gan train.steps=3000"
EPISODES = "task.val_episodes=5 task.test_episodes=5"
GENERATOR, DISCRIMINATOR = (
    f"roles.{role}.optimizer.learning_rate" for role in ("generator", "discriminator")
)
FAULTS = {
    "rate too high, momentum": Fault(
        f"{CLEAN} optimizer=momentum optimizer.learning_rate=1", "divergence"
    ),
    "rate too high, Adam": Fault("optimizer.learning_rate=1", "divergence"),
    "rate too high, deep": Fault("experiment=clip_demo clip=none", "divergence"),
    "rate warms up too far": Fault(
        f"{CLEAN} optimizer=sgd optimizer.learning_rate=1 schedule.warmup=1000", "divergence"
    ),
    "rate too low": Fault("optimizer.learning_rate=1e-7", "updates_too_small"),
    "threshold too tight": Fault(
        "optimizer=sgd optimizer.learning_rate=0.1 clip=global_norm clip.threshold=0.01",
        "clip_always",
    ),
    "deep sigmoid stack": Fault(
        "model.hidden=[32,32,32,32,32,32,32,32] model.activation=sigmoid", "vanishing_gradients"
    ),
    "float16, fixed scale": Fault(
        "precision=mixed_float16 precision.dynamic=false precision.loss_scale=1e6", "loss_scale"
    ),
    "float16, large values": Fault(
        f"{LARGE} data.normalize=false precision=mixed_float16", "loss_scale"
    ),
    "one corrupt row": Fault(CORRUPT, "spike"),
    "tiny sample": Fault("data.val_fraction=0.97", "overfitting"),
    "GAN, slow generator": Fault(f"{GAN} {GENERATOR}=1e-5", "discriminator_won", "val/frechet"),
    "GAN, slow discriminator": Fault(
        f"{GAN} {GENERATOR}=1e-2 {DISCRIMINATOR}=1e-5", "mode_collapse", "val/frechet"
    ),
}
# The longer tasks are cut short.
HEALTHY = {
    "digits": "",
    "deep, momentum, clipped": "experiment=clip_demo",
    "regression": CLEAN,
    "float16, batch norm": "precision=mixed_float16 model.batch_norm=true",
    "VAE": "task=vae train.steps=3000",
    "GAN": GAN,
    "GAN on a ring": "experiment=gan_ring train.steps=3000",
    "WGAN-GP": "experiment=wgan_gp train.steps=600",
    "triplet": "task=triplet train.steps=600",
    "point fit": "task=point_fit train.steps=300 task.points=256 train.batch_size=256",
    "sequence": "task=sequence train.steps=200 data.length=32",
    "RL, A2C": f"task=a2c train.steps=500 {EPISODES}",
    "RL, TRPO": f"task=trpo train.steps=20 {EPISODES}",
    "RL, DQN": f"task=dqn train.steps=3000 {EPISODES}",
    "RL, DDPG": f"task=ddpg train.steps=2000 {EPISODES}",
}


def write_tables(seed: int) -> None:
    """A regression of 5,000 training rows: as it is, with one wrong target, and in large units."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(6000, 8))
    y = x @ random.normal(size=8) + np.sin(2 * x[:, 0]) + 0.1 * random.normal(size=len(x))
    wrong = y.copy()
    wrong[random.integers(5000)] = 1000
    tables = {"clean": (x, y), "corrupt": (x, wrong), "large": (30 * x, 3000 * y)}
    for name, (xs, ys) in tables.items():
        splits = {
            "x_train": xs[:5000],
            "y_train": ys[:5000],
            "x_val": xs[5000:],
            "y_val": ys[5000:],
        }
        np.savez(f"{name}{seed}.npz", **splits)


class Trials:
    def __init__(self) -> None:
        self._composer, self._cache = Composer(), ProgramCache()

    def train(self, overrides: str, seed: int, *advice: str) -> Run:
        """Named after its settings, so a run that the folder holds already isn't trained again."""
        words = [*overrides.replace(".npz", f"{seed}.npz").split(), f"seed={seed}", *advice]
        name = f"name=run-{hashlib.sha256(' '.join(words).encode()).hexdigest()[:8]}"
        request = self._composer.request(parse(["tracking=none", "threads=1", name, *words]))
        with start(request, self._cache) as opened:
            run = fit(opened)
        assert run
        return run

    def fault(self, name: str, seed: int) -> tuple[bool, bool]:
        """Whether the finding was right, and whether its advice helped."""
        fault = FAULTS[name]
        run = self.train(fault.overrides, seed)
        warnings = examine(run).warnings
        advice = warnings[0].advice if warnings else []
        before = after = final(run, fault.score)
        if advice:
            after = final(self.train(fault.overrides, seed, *advice), fault.score)
        kinds = [warning.kind for warning in warnings]
        scores = f"{fault.score} {before:.3g} to {after:.3g}"
        print(f"{name}, seed {seed}, {run.dir.name}: {kinds}; {scores}", *advice, flush=True)
        return kinds[:1] == [fault.kind], after < before

    def false_alarm(self, name: str, seed: int) -> bool:
        run = self.train(HEALTHY[name], seed)
        messages = [warning.message for warning in examine(run).warnings]
        print(f"{name}, seed {seed}, {run.dir.name}: {messages or 'all clear'}", flush=True)
        return bool(messages)


def final(run: Run, score: str) -> float:
    """A run that diverged counts as the worst, whatever it had scored before."""
    value = run.summary["metrics"].get(score)
    return math.inf if value is None or run.summary["status"] == "diverged" else value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of some cases")
    parser.add_argument(
        "--keep", type=Path, help="an existing folder to keep and reuse the runs in"
    )
    arguments = parser.parse_args()

    def cases(names: Iterable[str]) -> list[tuple[str, int]]:
        chosen = [name for name in names if any(part in name for part in arguments.only)]
        return [(name, seed) for name in chosen for seed in arguments.seeds]

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(arguments.keep or folder):
        for seed in arguments.seeds:
            write_tables(seed)
        trials = Trials()
        faults = [trials.fault(*case) for case in cases(FAULTS)]
        alarms = [trials.false_alarm(*case) for case in cases(HEALTHY)]
    print(f"right finding: {sum(right for right, _ in faults)} of {len(faults)}")
    print(f"advice helped: {sum(helped for _, helped in faults)} of {len(faults)}")
    print(f"healthy runs with a warning: {sum(alarms)} of {len(alarms)}")


if __name__ == "__main__":
    main()
