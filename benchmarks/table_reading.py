"""How reading a table grows from 100,000 to 1,000,000 rows, beside pandas with scikit-learn.

    python benchmarks/table_reading.py [ROWS]

Each reading is a process of its own, and ends with the arrays that training takes. Memory is the
growth of the peak resident size from after the imports.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from runner.data.prepare import prepare
from runner.data.table import source
from runner.terminal import table

NUMBERS = [f"x{i}" for i in range(8)]
STYLES = {"clean": {}, "semicolons, decimal commas": {"sep": ";", "decimal": ","}}


def write(path: Path, rows: int, style: str) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(0, 100, (rows, len(NUMBERS))).round(2), columns=NUMBERS)
    frame.loc[::50, "x0"] = np.nan
    frame["day"] = (np.datetime64("2020-01-01") + random.integers(0, 1500, rows)).astype(str)
    frame["city"] = random.choice([f"city {i}" for i in range(20)], rows)
    frame["member"] = random.choice(["yes", "no"], rows)
    frame["label"] = random.choice(["low", "middle", "high"], rows)
    frame.to_csv(path, index=False, **STYLES[style])


def with_runner(path: str, style: str) -> None:
    prepare(source.read(path, target="label"))


def with_pandas(path: str, style: str) -> None:
    """It is told the dialect and the types, which runner has to work out."""
    frame = pd.read_csv(path, parse_dates=["day"], **STYLES[style])
    frame["day"] = frame["day"].astype("int64")
    train, val = train_test_split(frame, test_size=0.2, stratify=frame["label"], random_state=0)
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    encoder = make_column_transformer(
        (make_pipeline(imputer, StandardScaler()), [*NUMBERS, "day"]),
        (OneHotEncoder(sparse_output=False, dtype=np.float32), ["city", "member"]),
    )
    _ = encoder.fit_transform(train).astype(np.float32), encoder.transform(val).astype(np.float32)


READERS = {"runner": with_runner, "pandas": with_pandas}


def measure(reader: str, path: str, style: str) -> None:
    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before, start = peak(), time.perf_counter()
    READERS[reader](path, style)
    print(time.perf_counter() - start, peak() - before)


def child(*words: object) -> list[float]:
    """Writing is a child's job too, since on Linux a process inherits its parent's peak."""
    command = [sys.executable, __file__, *map(str, words)]
    return list(map(float, subprocess.check_output(command, text=True).split()))


def main(rows: int) -> None:
    report = [("file", "reader", f"{rows // 10:,} rows", f"{rows:,} rows", "time", "memory")]
    with tempfile.TemporaryDirectory() as folder:
        for style in STYLES:
            files = [Path(folder, f"{count}.csv") for count in (rows // 10, rows)]
            for file in files:
                child("write", file, style)
            for reader in READERS:
                small, large = (child(reader, file, style) for file in files)
                costs = (f"{seconds:.2f} s, {size:.0f} MB" for seconds, size in (small, large))
                growth = (f"×{b / max(a, 0.01):.1f}" for a, b in zip(small, large, strict=True))
                report.append((style, reader, *costs, *growth))
    print(table(report))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", file, style]:
            write(Path(file), int(Path(file).stem), style)
        case [reader, file, style]:
            measure(reader, file, style)
        case arguments:
            main(int(arguments[0]) if arguments else 1_000_000)
