"""CPU time and peak memory of each kind of job, at its usual size and at ten times that.

Each runs tracked, in a fork of this process, so TensorFlow's import counts for neither size.
"""

import atexit
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

import runner
from runner.experiment.runtime import import_tensorflow

MODEL = """
import keras, runner
from sklearn.datasets import load_digits
x, y = load_digits(return_X_y=True)
given = dict(x=x / 16, y=y, batch_size=128, validation_split=0.2, verbose=0)
def built():
    model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model
"""
LIVE = """
import numpy as np
def batches(random):
    while True:
        x = random.normal(size=(32, 64))
        yield x, x[:, :3].argmax(1)
def load():
    random = np.random.default_rng(0)
    return {"val": next(batches(random)), "train": batches(random)}
"""


def train(words: str) -> None:
    assert runner.train(words.split(), quiet=True).summary["status"] == "finished"


def epochs(count: int) -> None:
    exec(f"{MODEL}runner.fit(built(), **given, epochs={count}, name='one')", {})


def fits(count: int) -> None:
    loop = f"for _ in range({count}): runner.fit(model, **given, name='one')"
    exec(f"{MODEL}model = built()\n{loop}", {})


def script(count: int) -> None:
    Path("folds.py").write_text(f"{MODEL}for _ in range({count}): built().fit(**given, epochs=3)")
    train("script=folds.py")


def stream(steps: int) -> None:
    Path("live.py").write_text(LIVE)
    Path("conf/data").mkdir(parents=True)
    Path("conf/data/live.yaml").write_text("_target_: live.load")
    train(f"data=live train.steps={steps}")


def adapters(lines: int) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from hub.conftest import PIECES, Bert  # A tiny model in the hub's format.

    Bert()
    Path("texts").mkdir()
    for name, own in {"junk": PIECES[4:8], "real": PIECES[7:11]}.items():
        texts = (" ".join(own[i // 4**j % 4] for j in range(9)) for i in range(lines // 2))
        Path(f"texts/{name}.txt").write_text("\n".join(texts))
    train("data=text data.path=texts model=hub model.name=bert model.lora=2")


def rescue(steps: int) -> None:
    jump = f"schedule=piecewise schedule.boundaries=[{steps // 2}] schedule.factors=[1,512]"
    train(f"optimizer=sgd optimizer.learning_rate=0.125 {jump} rescue=auto train.steps={steps}")


JOBS: dict[str, tuple[Callable[[int], None], int]] = {
    "`runner.fit`, epochs": (epochs, 30),
    "`runner.fit`, calls for one named model": (fits, 5),
    "A script, models": (script, 2),
    "A generator, steps": (stream, 2000),
    "Adapters, lines of text": (adapters, 1500),
    "A rescued run, steps": (rescue, 2000),
}


def measured(job: Callable[[int], None], size: int) -> tuple[float, float]:
    """CPU seconds with the uploader's, and the peak MiB of the larger process."""
    with tempfile.TemporaryDirectory() as folder:
        if not (child := os.fork()):
            try:
                os.chdir(folder)
                job(size)
                atexit._run_exitfuncs()  # Waits for the uploader, so that it is counted.
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        _, status, used = os.wait4(child, 0)
    assert not status
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def main() -> None:
    import_tensorflow(touch_gpus=False)
    print("| Job | Usual size | CPU time | At 10× | Peak memory | At 10× |\n" + "|---" * 6 + "|")
    for name, (job, size) in JOBS.items():
        if job.__name__ in sys.argv[1:] or not sys.argv[1:]:
            (time, peak), (longer, higher) = measured(job, size), measured(job, 10 * size)
            ratios = f"{time:.1f} s | {longer / time:.1f}× | {peak:,.0f} MiB | {higher / peak:.2f}×"
            print(f"| {name} | {size:,} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
