import gzip
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_samples import HEADER, as_csv, houses, keys, save

from support import cli

ROWS = houses()


def edited(column, cell):
    rows = [list(row) for row in ROWS]
    rows[10][HEADER.index(column)] = cell
    return as_csv(rows)


@pytest.mark.slow
def test_resume_says_what_changed_and_accepts_the_same_values_saved_another_way():
    save(as_csv(ROWS[:20]), "val.csv")
    start = [*keys(save(as_csv(ROWS))), "data.val_path=val.csv", "tracking=none"]
    start += ["compile=graph"]
    assert cli("train", *start, "train.steps=4", "name=a").code == 0
    for content, name, message in (
        (edited("rooms", 6 + 1), "t.csv", "column 'rooms' was numbers with mean"),
        (edited("Town", "Basel"), "t.csv", "column 'town' was 3 different values"),
        (edited("kind", None), "t.csv", "column 'kind' was 3 different values, 0 missing"),
        (as_csv(ROWS[:-1]), "t.csv", "the number of rows was 120 and is now 119"),
        (as_csv([r[1:] for r in ROWS], HEADER[1:]), "t.csv", "lacks the column 'Sold On'"),
        (as_csv(ROWS[1:21]), "val.csv", "of data.val_path was"),
    ):
        save(as_csv(ROWS)), save(content, name)
        result = cli("resume", "a", "train.steps=8")
        assert result.code == 2 and message in result.err, result.err
    save(as_csv(ROWS[:20]), "val.csv")
    save(as_csv([r[::-1] for r in ROWS], HEADER[::-1], separator=";", gap="NA").encode("utf-16"))
    assert "Finished at step 8" in cli("resume", "a", "train.steps=8").out


def bomb():
    save(gzip.compress(b"0" * 2**24) * 70)  # Gzip members may follow one another.


def parquet_bomb():
    zeros = pa.array(np.zeros(1_000_000, np.int8))
    with pq.ParquetWriter("t.csv", pa.schema({name: pa.int8() for name in "abcdefghij"})) as writer:
        for _ in range(26):
            writer.write_table(pa.table(dict.fromkeys("abcdefghij", zeros)))


def categories(count, repeats):
    save("c,kind\n" + "".join(f"c{i % count},{'ab'[i % 2]}\n" for i in range(count * repeats)))


# The data may take 400 MB beyond what the libraries took, and TensorFlow would need more.
CAPPED = """
import resource, sys
import psutil, pyarrow.compute, runner.data.table.source, runner.cli.commands.train
from runner.cli import main
cap = psutil.Process().memory_info().data + 400 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (bomb, "more than 1,024 MB once decompressed"),
        (parquet_bomb, "limit is 250,000,000 cells"),
        (
            lambda: save(("kind" + ",c" * 5000 + "\n") * 300),
            "5,001 columns, and the limit is 5,000",
        ),
        (lambda: save("," * 30_000_000), "Line 1 of t.csv is longer than the limit"),
        (
            lambda: save("kind" + ",c" * 4000 + "\n" + "a,b\n" * 70_000),
            "limit is 250,000,000 cells",
        ),
        (lambda: categories(1000, 1001), "past the limit of 1,000,000,000 values"),
    ],
)
@pytest.mark.exhaustive
def test_input_past_a_limit_is_refused_under_a_memory_cap(write, message):
    write()
    command = [sys.executable, "-P", "-c", CAPPED, "train", *keys(), "tracking=none"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 2 and message in done.stderr, done.stderr
    assert "Traceback" not in done.stderr


def test_the_size_limit_can_be_moved():
    save(as_csv(ROWS) + "\n" * 2**20)
    assert "raise data.max_megabytes" in cli("train", *keys(), "data.max_megabytes=1").err
