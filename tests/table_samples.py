"""A small invented table, and ways to save it."""

import csv
import functools
import io
import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import openpyxl

from runner.config.compose import edited
from runner.config.overrides import parse
from runner.experiment import data
from support import request

HEADER = ["Sold On", "Town", "Area (m²)", "rooms", "price", "kind"]


def houses(count=120, seed=0):
    """Rows of Python values, None for a gap. `kind` and `price` follow from the other columns."""
    random, rows = np.random.RandomState(seed), []
    for i in range(count):
        town = ["Zürich", "Bern, Old Town", "Genève"][random.randint(3)]
        area, rooms = round(random.uniform(20, 1900), 2), int(random.randint(1, 7))
        price = round(90 * area + 40_000 * (town == "Zürich") + random.normal(0, 9000), 1)
        kind = "villa" if area + random.normal(0, 150) > 1000 else "flat" if rooms < 4 else "loft"
        sold = date(2023, 1, 1) + timedelta(int(random.randint(700)))
        gap = i % 17 == 5
        rows.append(
            [sold, None if i % 23 == 7 else town, None if gap else area, rooms, price, kind]
        )
    return rows


def as_csv(rows, header=HEADER, *, separator=",", number=str, day=str, gap="", **writer):
    def cell(value):
        if value is None:
            return gap
        return (
            day(value)
            if isinstance(value, date)
            else value
            if isinstance(value, str)
            else number(value)
        )

    text = io.StringIO()
    lines = [*([header] if header else []), *([cell(value) for value in row] for row in rows)]
    csv.writer(text, delimiter=separator, lineterminator="\n", **writer).writerows(lines)
    return text.getvalue()


def save(content, name="t.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def keys(name="t.csv", target="kind"):
    return ["data=csv", f"data.path={name}", f"data.target={target}"]


def workbook(rows, header=HEADER, *, above=(), sheets_before=()):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (*above, header, *rows):
        book.active.append(row)
    for name in sheets_before:
        book.create_sheet(name, 0).append(["Read me first"])
    book.save(file)
    return file.getvalue()


def json_lines(rows, header=HEADER):
    """A gap is a missing key in odd rows, and null in even ones."""
    records = (
        {
            name: cell
            for name, cell in zip(header, row, strict=True)
            if cell is not None or i % 2 == 0
        }
        for i, row in enumerate(rows)
    )
    return "".join(json.dumps(record, default=str) + "\n" for record in records)


def columns_csv(**columns):
    return as_csv(zip(*columns.values(), strict=True), list(columns))


def load(content, *overrides, target="kind"):
    """The data set, as training gets it. Needs no TensorFlow."""
    save(content)
    return data.load(edited(_defaults(), parse([*keys(target=target)[1:], *overrides])))


@functools.cache
def _defaults():
    return request(*keys()).config


def fitted(dataset):
    return {column["name"]: column for column in dataset.spec.encoding["columns"]}
