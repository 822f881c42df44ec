"""Scores `rescue=auto` on planted failures, beside two clips, and on healthy runs.

A run ends near the one without the fault if its last validation loss is at most 1.25 times that
one's, or above it by at most 2% of what always guessing the same would score.
"""

import argparse
import contextlib
import hashlib
import logging
import math
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from diagnosis import HEALTHY as DIAGNOSED
from diagnosis import Trials, write_tables

import runner
from runner.runs.run import Run

SCRIPT = f"script={Path(__file__).with_name('rescue_script.py').absolute()}"
RATE, RAW = "optimizer.learning_rate", "data=npz data.normalize=false data.path"
TABLE, SGD = "data=npz data.path=clean.npz", f"optimizer=sgd {RATE}=0.1"
SCRIPT_SGD = f"{SCRIPT} args.optimizer=sgd args.rate=0.03"
STEPS = "schedule=piecewise schedule.boundaries=[1000] schedule.factors"
FIXED = "precision=mixed_float16 precision.dynamic=false"
RNN = f"{SCRIPT} args.model=rnn"
# A run without the fault, and the overrides that plant it.
FAULTS = {
    "high rate, SGD": (SGD, f"{RATE}=10"),
    "high rate, Adam": ("", f"{RATE}=1"),
    "high rate, RMSprop": ("optimizer=rmsprop", f"{RATE}=0.5"),
    "high rate, Lion": (f"optimizer=lion {RATE}=3e-4", f"{RATE}=0.2"),
    "high rate, momentum, regression": (f"{TABLE} optimizer=momentum {RATE}=0.01", f"{RATE}=1"),
    "high rate, cosine": (f"{SGD} schedule=cosine", f"{RATE}=10"),
    "high rate, deep": ("experiment=clip_demo", "clip=none"),
    "high rate, VAE": ("task=vae", f"{RATE}=0.3"),
    "high rate, script": (SCRIPT_SGD, "args.rate=2"),
    "high rate, stream": (f"{SCRIPT_SGD} args.stream=yes", "args.rate=2"),
    "warm-up, SGD": (f"{SGD} schedule.warmup=2000 {RATE}=0.3", f"{RATE}=3"),
    "warm-up, Adam": (f"schedule.warmup=2000 {RATE}=0.01", f"{RATE}=1"),
    "warm-up, regression": (f"{TABLE} {SGD} schedule.warmup=1000", f"{RATE}=1"),
    "jump, SGD": (f"{SGD} {STEPS}=[1,1]", "schedule.factors=[1,300]"),
    "jump, AdamW": (f"optimizer=adamw {STEPS}=[1,1]", "schedule.factors=[1,1000]"),
    "jump, script": (SCRIPT, "args.fault=jump"),
    "jump, stream": (f"{SCRIPT_SGD} args.stream=yes", "args.fault=jump"),
    "row, SGD": (f"{RAW}=clean.npz optimizer=sgd {RATE}=0.02", "data.path=corrupt.npz"),
    "row, Adam": (f"{RAW}=clean.npz", "data.path=corrupt.npz"),
    "row, standardised with it": (TABLE, "data.path=corrupt.npz"),
    "row, script, Adam": (SCRIPT, "args.fault=row"),
    "row, script, SGD": (SCRIPT_SGD, "args.fault=row"),
    "row, stream": (f"{SCRIPT} args.stream=yes", "args.fault=row"),
    "burst, Adam": (SCRIPT, "args.fault=burst"),
    "burst, SGD": (SCRIPT_SGD, "args.fault=burst"),
    "burst, stream": (f"{SCRIPT_SGD} args.stream=yes", "args.fault=burst"),
    "burst of NaN": (SCRIPT, "args.fault=gap"),
    "float16, fixed scale": (f"{FIXED} precision.loss_scale=128", "precision.loss_scale=1e7"),
    "float16, high rate": (f"{SGD} precision=mixed_float16", f"{RATE}=100"),
    "float16, script": (f"{SCRIPT_SGD} precision=mixed_float16", "args.fault=jump"),
    "recurrent, SGD": (f"{RNN} args.optimizer=sgd args.rate=0.03 clip=global_norm", "clip=none"),
    "recurrent, Adam": (RNN, "args.rate=0.1"),
}
HEALTHY = DIAGNOSED | {
    "batches of 1": f"train.batch_size=1 optimizer=sgd {RATE}=0.01",
    "batches of 2, regression": f"{TABLE} train.batch_size=2",
    "batches of 4, dropout": "train.batch_size=4 model.dropout=0.5",
    "warm restarts": f"schedule=cosine_restarts {RATE}=0.02",
    "warm restarts, SGD": f"{TABLE} {SGD} schedule=cosine_restarts",
    "never learns, low rate": f"{RATE}=1e-8",
    "never learns, no signal": "data=npz data.path=noise.npz optimizer=sgd",
    "never learns, sigmoids": "model.hidden=[8,8,8,8,8,8] model.activation=sigmoid optimizer=sgd",
    "overfits": "data.val_fraction=0.97",
    "long, Adam": f"train.steps=20000 {RATE}=0.003",
    "gradient noise": "transforms=[noise]",
    "RL, PPO": "task=ppo train.steps=20 task.val_episodes=5 task.test_episodes=5",
    "script": SCRIPT,
    "script, stream": f"{SCRIPT_SGD} args.stream=yes",
    "script, recurrent": RNN,
}
REMEDIES = {
    "nothing": "",
    "rescue=auto": "rescue=auto",
    "global_norm": "clip=global_norm",
    "zscore": "clip=zscore",
}


def train(trials: Trials, overrides: str, seed: int) -> Run:
    """Of two overrides with one key, the later stands."""
    overrides = " ".join({word.partition("=")[0]: word for word in overrides.split()}.values())
    if "script=" not in overrides:
        return trials.train(overrides, seed)
    name = hashlib.sha256(overrides.encode()).hexdigest()[:8]
    words = f"{overrides} seed={seed} name=run-{name} tracking=none threads=1"
    return runner.train(words.split())


def last_loss(run: Run) -> float:
    loss = run.summary["metrics"].get("val/loss")
    return math.inf if loss is None or run.summary["status"] != "finished" else loss


def fault(trials: Trials, name: str, seed: int, remedies: list[str]) -> Counter[str]:
    sound, planted = FAULTS[name]
    clean = train(trials, sound, seed)
    assert last_loss(clean) < math.inf, f"{name} fails without its fault"
    guess = clean.summary.get("baseline", {}).get(
        "val/loss", 1.0
    )  # The script's targets' variance.
    margin = max(1.25 * last_loss(clean), last_loss(clean) + 0.02 * guess)
    runs = {key: train(trials, f"{sound} {planted} {REMEDIES[key]}", seed) for key in remedies}
    losses = {key: last_loss(run) for key, run in runs.items()}
    if "standardised" in name:  # Its losses are in other units.
        errors = {key: run.summary["metrics"]["val/rmse"] for key, run in runs.items()}
        clean_error = clean.summary["metrics"]["val/rmse"]
        losses = {key: last_loss(clean) * (at / clean_error) ** 2 for key, at in errors.items()}
    scores = ", ".join(
        f"{key} {at:.3g}{'' if at <= margin else ' (far)'}" for key, at in losses.items()
    )
    rescues = (one for run in runs.values() for one in run.summary["rescues"])
    changes = [(one["step"], one["limits"]) for one in rescues]
    print(f"{name}: without the fault {last_loss(clean):.3g}; {scores}; {changes}", flush=True)
    return Counter(key for key, loss in losses.items() if loss <= margin)


def healthy(trials: Trials, name: str, seed: int) -> tuple[bool, float, float]:
    """Whether it was left alone, and the CPU time without and with `rescue`, once compiled."""
    runs, seconds = [], []
    for words in ("checkpoint.keep=4", "rescue=none", "rescue=auto"):
        start = time.process_time()
        runs.append(train(trials, f"{HEALTHY[name]} {words}", seed).summary)
        seconds.append(time.process_time() - start)
    _, plain, watched = runs
    is_same = plain["weights_sha256"] == watched["weights_sha256"] and not watched["rescues"]
    is_same &= plain["status"] == watched["status"] == "finished"
    said = "left alone" if is_same else f"{plain['status']}, {watched['rescues']}"
    print(f"{name}: {said}; {seconds[1]:.2f} s and {seconds[2]:.2f} s", flush=True)
    return is_same, seconds[1], seconds[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["faults", "healthy"])
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of some cases")
    parser.add_argument("--remedies", nargs="+", default=list(REMEDIES))
    arguments = parser.parse_args()
    cases, seed = FAULTS if arguments.what == "faults" else HEALTHY, arguments.seed
    names = [name for name in cases if any(part in name for part in arguments.only)]
    logging.getLogger("runner").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_tables(seed)
        x = np.random.default_rng(seed).normal(size=(5000, 9))
        np.savez(f"noise{seed}.npz", x_train=x[:, 1:], y_train=(x[:, 0] > 0).astype(int))
        trials = Trials()
        if arguments.what == "faults":
            near = sum((fault(trials, name, seed, arguments.remedies) for name in names), Counter())
            for remedy in arguments.remedies:
                print(
                    f"{remedy}: {near[remedy]} of {len(names)} end near the run without the fault"
                )
        else:
            same, plain, watched = np.sum([healthy(trials, name, seed) for name in names], axis=0)
            print(f"left alone: {same:.0f} of {len(names)}; CPU time {watched / plain - 1:+.1%}")


if __name__ == "__main__":
    main()
