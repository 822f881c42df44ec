"""Whatever a parser is given, it reads it or raises ConfigError, in bounded time and memory."""

import contextlib
import gzip
import io
import resource
import signal
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image
from table_samples import workbook

from campaign.tally import portions, size
from runner import ConfigError
from runner.config import flatten
from runner.config.catalog import Catalog
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.experiment import data
from support import choices, cli, request, write

ODD = [
    *("", " ", "null", "true", "0", "-1", "1", "0.5", "1e999", "-inf", "nan", "1e-400", "9" * 30),
    *("9" * 5000, "1_0", "0x10", "٣", "²", "[]", "[[]]", "[0]", "[null]", "[a,1]", "{}", "{a:1}"),
    *("{kind:1}", "[" * 2000, "'", "''", "\\", "${x}", "${seed}", "${oc.env:NO}", "${", "???"),
    *("(", "(?P<", "a{99999999999}", "*", "..", "/", "~nobody", "a\nb", "\0", "\udcff", "é"),
    *("1h1h", "1,2", "range(0)", "range(1,2,0)", "range(1e12)", "choice()", "interval(1,0)"),
    *("glob(*)", "tag(log,interval(0,1))", "logspace(1,1,2)", "sort(a,1)", "shuffle(1,2)", "99:99"),
]  # fmt: skip


@contextlib.contextmanager
def capped():
    """One case gets 30 seconds of CPU time, which a busy machine doesn't use up, and 1 GB."""
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("a case took too long"))
    cap = psutil.Process().memory_info().data + 2**30
    resource.setrlimit(resource.RLIMIT_DATA, (cap, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, 30)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def ending(read):
    try:
        read()
    except ConfigError:
        return "refused"
    return "read"


def random_overrides(chance, keys):
    def one():
        key = chance.choice(keys)
        key = chance.choice([key] * 6 + [f"roles.model.{key}", f"{key}.x", key.partition(".")[0]])
        return f"{chance.choice([''] * 9 + ['+', '++', '~'])}{key}={chance.choice(ODD)}"

    return [one() for _ in range(chance.choice([1, 1, 2]))]


@pytest.mark.slow
@pytest.mark.parametrize("tries", portions(66, 2200, 550))
def test_overrides(tries, chance, tally):
    composer, keys = Composer(), {}
    starts = [[], ["transforms=[noise]"], ["groups.a.match=x"], ["loss=[mse,mae]"]]
    starts += [["script=train.py", "args.a=1"], ["model=hub", "model.name=./bert"]]
    for group in ("task", "model", "optimizer", "schedule", "clip", "precision", "loss"):
        starts += [[f"{group}={kind}"] for kind in chance.sample(choices(group), size(1, 3))]
    write("train.py", "")
    for start in starts:
        with contextlib.suppress(ConfigError):
            keys[*start,] = [*flatten(composer.request(parse(start)).config), *Catalog().groups()]
    for turn in range(tries):
        start = chance.choice(list(keys))
        words = [*start, *random_overrides(chance, keys[start])]
        with tally.case([word[:60] for word in words]), capped():
            if turn % 11:
                tally.count(ending(lambda words=words: composer.request(parse(words))))
            else:
                search = chance.choice(choices("search"))
                result = cli("train", "-m", "--dry-run", f"search={search}", *words)
                tally.count({0: "read", 2: "refused"}[result.code])
    tally.close("command lines with odd values")


def table(form):
    rows = pd.DataFrame(
        {
            "when": pd.date_range("2020-01-30", periods=30).strftime("%d/%m/%Y"),
            "price": [f"${1000 + 37 * row:,}.50" for row in range(30)],
            "size": np.arange(30) % 7 / 4,
            "town": ["Bern", 'the "old" town', "a,\nb"] * 10,
            "kind": ["a", "b"] * 15,
        }
    )
    text = rows.to_csv(index=False)
    content = {
        "csv": text.encode(),
        "txt": text.encode("utf-16"),
        "csv.gz": gzip.compress(text.encode(), mtime=0),
        "parquet": rows.to_parquet(),
        "jsonl": rows.to_json(orient="records", lines=True).encode(),
        "xlsx": workbook(rows.to_numpy().tolist(), list(rows)),
    }[form]
    return {f"t.{form}": content}, ["data=csv", f"data.path=t.{form}", "data.target=kind"]


def arrays(save):
    save(file := io.BytesIO(), x_train=np.arange(40.0).reshape(20, 2), y_train=np.arange(20) % 2)
    return {"a.npz": file.getvalue()}, ["data=npz", "data.path=a.npz"]


def idx():
    pictures = struct.pack(">4i", 0x803, 20, 2, 2) + bytes(range(80))
    labels = struct.pack(">2i", 0x801, 20) + bytes([0, 1] * 10)
    parts = {"images-idx3": pictures, "labels-idx1": labels}
    files = {f"f/{s}-{p}-ubyte": parts[p] for s in ("train", "t10k") for p in parts}
    return files, ["data=fashion_mnist", "data.path=f"]


def pictures():
    files = {}
    for number, form in enumerate(["png", "jpeg", "gif", "bmp", "webp"] * 2):
        Image.new("RGB", (4, 4), (20 * number, 0, 0)).save(file := io.BytesIO(), form)
        files[f"p/{number % 2}/{number}.{form}"] = file.getvalue()
    return files, ["data=images", "data.path=p"]


def text():
    lines = "".join(f"line {number} of café\n" for number in range(30))
    return {"t.txt": lines.encode()}, ["task=sequence", "data.path=t.txt"]


SOURCES = {
    **{
        form: lambda form=form: table(form)
        for form in ("csv", "txt", "csv.gz", "parquet", "jsonl", "xlsx")
    },
    "npz": lambda: arrays(np.savez),
    "packed npz": lambda: arrays(np.savez_compressed),
    "idx": idx,
    "pictures": pictures,
    "text": text,
}


def mutated(content, chance):
    for _ in range(chance.choice([1, 1, 2, 8])):
        at, length = chance.randrange(len(content) + 1), chance.choice([1, 1, 4, 30])
        new = chance.choice(
            [
                b"",
                chance.randbytes(length),
                b"\xff" * length,
                content[chance.randrange(len(content) + 1) :][:length],
                chance.choice([*ODD, '"', ",", ";", "\n", "\r"]).encode(errors="replace"),
            ]
        )
        content = content[:at] + new + content[at + chance.choice([0, len(new), length, 10**6]) :]
    return content


@pytest.mark.parametrize("source", SOURCES)
def test_files(source, chance, tally):
    files, words = SOURCES[source]()
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    config = request(*words).config
    assert len(data.load(config).splits["train"]) >= 8

    def read():
        train = data.load(config).splits["train"]
        assert np.isfinite(train.x[np.arange(len(train))]).all()

    for _ in range(size(30, 1000)):
        name = chance.choice(list(files))
        Path(name).write_bytes(content := mutated(files[name], chance))
        with tally.case(f"{name} as {content!r:.2000}"), capped():
            tally.count(ending(read))
        Path(name).write_bytes(files[name])
    tally.close("damaged data files")
