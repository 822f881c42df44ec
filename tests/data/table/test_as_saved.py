"""A table means the same however it was saved, or the message says what is unclear."""

import csv
import functools
import gzip
import io
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_samples import HEADER, as_csv, houses, json_lines, keys, load, save, workbook

from runner.data.charsets import decode
from runner.data.table.columns import typed
from runner.data.table.dialect import Dialect
from runner.data.table.files import open_table
from runner.errors import ConfigError

ROWS = houses()
CLEAN = as_csv(ROWS)
LINES = CLEAN.splitlines(keepends=True)


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def parquet(**types):
    columns = dict(zip(HEADER, map(pa.array, zip(*ROWS, strict=True)), strict=True))
    file = io.BytesIO()
    pq.write_table(
        pa.table({k: v.cast(types.get(k, v.type)) for k, v in columns.items()}),
        file,
        row_group_size=50,
    )
    return file.getvalue()


def dated(pattern):
    return as_csv(ROWS, day=lambda day: day.strftime(pattern))


VARIANTS = {
    "semicolons and decimal commas": as_csv(
        ROWS, separator=";", number=lambda v: str(v).replace(".", ",")
    ),
    "points for thousands": as_csv(ROWS, separator=";", number=german),
    "quoted decimal commas": as_csv(ROWS, number=german),
    "commas for thousands": as_csv(ROWS, number="{:,}".format),
    "spaces for thousands": as_csv(ROWS, number=lambda v: f"{v:,}".replace(",", "\u202f")),
    "currency": as_csv(ROWS, number=lambda v: f"${v:,}" if v >= 0 else f"(${-v:,})"),
    "units": as_csv([[*r[:2], r[2] and f"{r[2]} m²", *r[3:]] for r in ROWS]),
    "exponents": as_csv(ROWS, number="{:.10E}".format),
    "tabs": as_csv(ROWS, separator="\t"),
    "bars": as_csv(ROWS, separator="|"),
    "sep line": "sep=;\n" + as_csv(ROWS, separator=";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": as_csv(ROWS, separator="\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 3),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + "".join(LINES[:9]) + "\n,,,,,\n  \n" + "".join(LINES[9:]) + ",,,,,\n\n",
    "title": "House sales, 2023 and 2024\n\n" + CLEAN,
    "padded title": "House sales,,,,,\nTarget,kind,,,,\n,,,,,\n" + CLEAN,
    "footer": CLEAN + "\nSource: the land registry\n",
    "totals": CLEAN + "Total,,99999,400,1234567,\n",
    "repeated header": "".join([*LINES[:50], LINES[0], *LINES[50:]]),
    "padded cells": as_csv([[c if c is None else f"  {c} " for c in row] for row in ROWS]),
    "padded quotes": as_csv(ROWS, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "header in capitals": as_csv(ROWS, [f" {name.upper()} " for name in HEADER]),
    "columns reversed": as_csv([row[::-1] for row in ROWS], HEADER[::-1]),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "category in capitals": CLEAN.replace("Genève", "GENÈVE", 2).replace("villa", "Villa", 2),
    **{f"{word} for missing": as_csv(ROWS, gap=word) for word in ("NA", "?", " ", "null", "#N/A")},
    **{
        f"dates as {pattern}": dated(pattern)
        for pattern in (
            *("%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%y"),
            *("%d %b %Y", "%B %d, %Y", "%a, %d %b %Y", "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 12:00 AM"),
            *("%d/%m/%y", "%d.%m.%y", "%Y%m%dT000000", "%Y%m%dT0000Z", "%d/%m/%Y 00.00.00"),
        )
    },
    "dates as serial numbers": as_csv(ROWS, day=lambda day: (day - date(1899, 12, 30)).days),
    "gzip": gzip.compress(CLEAN.encode()),
    "workbook": workbook(ROWS),
    "workbook with a title, totals, a footer and other sheets": workbook(
        [*ROWS, ["Total", None, None, 400], [], ["Source: the land registry"]],
        above=[["House sales"], []],
        sheets_before=["Notes"],
    ),
    "json lines": json_lines(ROWS),
    "json lines with gzip and blank lines": gzip.compress(
        json_lines(ROWS).replace("\n", "\r\n\r\n").encode("utf-8-sig")
    ),
    "parquet": parquet(),
    "parquet of other types": parquet(
        **{"Sold On": pa.timestamp("ns"), "kind": pa.dictionary(pa.int8(), pa.string())},
        rooms=pa.float32(),
    ),
}


@functools.cache
def clean():
    return load(CLEAN)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_same_examples(variant):
    other = load(VARIANTS[variant])
    for name, split in clean().splits.items():
        for part in ("x", "y", "weight", "row"):
            np.testing.assert_array_equal(getattr(other.splits[name], part), getattr(split, part))
    assert other.spec.classes == ["flat", "loft", "villa"]


@pytest.mark.slow
def test_a_table_with_every_habit_at_once_trains_to_the_same_weights(train):
    header = [name.upper() for name in HEADER]
    messy = as_csv(ROWS, header, separator=";", number=german, day="{:%d.%m.%Y}".format, gap="?")
    messy = f"Verkäufe\n\n{messy.replace(';', ' ; ')};;;;;\n".replace("\n", "\r\n")
    runs = [
        train(*keys(save(content, name)), "train.steps=20", "compile=graph")
        for name, content in (("clean.csv", CLEAN), ("messy.csv", messy.encode("cp1252")))
    ]
    assert runs[0].summary["weights_sha256"] == runs[1].summary["weights_sha256"]


def values(cells, kind="number", separator=",", **dialect):
    table = open_table(
        save(as_csv([[c, "a"] for c in cells], ["x", "y"], separator=separator)),
        Dialect(**dialect),
        ["x"],
    )
    return typed(table.cells(0), kind).values.tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1,234", "12,5"], [1.234, 12.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["12,34,567", "1'000.5"], [1234567, 1000.5]),
        (["12.5%", "−3", "(4)", "5-", "+6", "１２", "'7"], [0.125, -3, -4, -5, 6, 12, 7]),
        (["1.299,00 €", "EUR 3,50"], [1299, 3.5]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    assert values(cells) == expected


@given(
    st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=6), st.sampled_from(["point", "comma"])
)
def test_any_number_survives_either_decimal_mark(numbers, mark):
    cells = [german(n) if mark == "comma" else f"{n:,}" for n in numbers]
    assert values(cells, separator=";", decimal=mark) == numbers


@given(
    st.lists(st.datetimes(datetime(1000, 1, 1), datetime(2999, 1, 1)), min_size=1, max_size=6),
    st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %I:%M:%S %p", "%A %d %B %Y, %H:%M:%S"]),
)
def test_any_time_agrees_with_the_standard_library(times, pattern):
    expected = [time.replace(microsecond=0, tzinfo=UTC).timestamp() for time in times]
    assert values([time.strftime(pattern) for time in times], "date", date_order="dmy") == expected


def test_a_time_zone_is_taken_off():
    cells = ["2024-03-01T12:00:00+02:00", "2024-03-01 05:30-0430", "2024-03-01 10:00 UTC"]
    assert values(cells, "date") == [datetime(2024, 3, 1, 10, tzinfo=UTC).timestamp()] * 3


@given(st.lists(st.text(st.sampled_from('ab,;"\n é')), min_size=1, max_size=5), st.booleans())
def test_any_quoted_text_comes_back(cells, blank_line):
    text = as_csv([[i, cell] for i, cell in enumerate(cells)], ["n", "text"])
    text = text.replace("\n", "\n\n", blank_line)  # Which rules out the quick reader.
    column = open_table(save(text), Dialect(), ["text"]).cells(1)
    assert column.values.take(column.codes).to_pylist() == [cell.strip() for cell in cells]


@pytest.mark.parametrize(
    ("cells", "kind", "separator", "key", "settled", "expected"),
    [
        (["1.234", "12"], "number", ";", "data.decimal", {"decimal": "comma"}, [1234, 12]),
        (["1,234", "12"], "number", ",", "data.decimal", {"decimal": "comma"}, [1.234, 12]),
        (["02/01/1970"], "date", ",", "data.date_order", {"date_order": "mdy"}, [31 * 86400]),
        (["19-11-02"], "date", ",", "data.date_order", {"date_order": "ymd"}, [1572652800]),
        (["19.11.02"], "date", ",", "data.date_order", {"date_order": "ymd"}, [1572652800]),
    ],
)
def test_an_ambiguous_value_names_its_line_and_the_key(
    cells, kind, separator, key, settled, expected
):
    with pytest.raises(ConfigError, match=rf"'{cells[0]}' on line 2 of t.csv.*{key}="):
        values(cells, kind, separator)
    assert values(cells, kind, separator, **settled) == expected


@pytest.mark.parametrize("separator", ";,")
def test_other_columns_settle_an_ambiguous_one(separator):
    text = as_csv([["1.234", "0,5", "02/01/1970", "13/01/1970"]], "abcd", separator=separator)
    table = open_table(save(text), Dialect(), [])
    assert typed(table.cells(0), "number").values == [1234]
    assert typed(table.cells(2), "date").values == [86400]


def changed(line, column, cell):
    rows = [list(row) for row in ROWS]
    rows[line - 2][HEADER.index(column)] = cell
    return as_csv(rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (changed(41, "rooms", "three"), r"'rooms' holds numbers, but has 'three' on line 41 "),
        ("Title\n\n" + changed(41, "price", "#DIV/0!"), r"'#DIV/0!' on line 43 "),
        (changed(9, "price", "inf"), r"'inf' on line 9 "),
        (changed(9, "price", "1e300"), r"'1e300' on line 9 "),
        (changed(9, "price", "12,5"), r"'12,5' on line 9 .*data.decimal"),
        (changed(9, "Sold On", "2023-02-30"), r"holds dates, but has '2023-02-30' on line 9 "),
        (changed(5, "Town", "a\nb").replace(",loft\n", ",loft,x\n"), r"Line \d+ .* has 7 cells"),
        ("".join([*LINES[:7], '2023-01-01,"Bern,1,2,3,flat\n', *LINES[7:]]), "quote on line 8 "),
        ("".join([*LINES, '2023-01-01,Bern,1,2,3,"flat\n', *LINES[1:2]]), "quote on line 122 "),
        (as_csv(ROWS, None), r"Line 1 .* looks like data.*data.header=false"),
        (("город,kind\n" + "Женева,дом\nМосква,дача\n" * 30).encode("cp1251"), "data.encoding"),
        (CLEAN.encode("utf-16-be"), "data.encoding.*utf-16"),
        (json_lines(ROWS) + '{"rooms": 3\n', "Line 121 .* not a whole JSON object"),
        ("// houses\n" + json_lines(ROWS), "Line 1 .* not a whole JSON object"),
        (json_lines(ROWS) + "[1]\n", "Line 121 .* not a whole JSON object"),
        (json_lines(ROWS) + '{"price": "ask"}\n', "'ask' on row 121 "),
        (workbook([*ROWS[:9], [*ROWS[9][:4], "#DIV/0!", "flat"]]), "'#DIV/0!' on line 11 "),
        (workbook(ROWS)[:-30], "no whole workbook"),
        (CLEAN.replace("rooms", "price"), "2 columns named 'price'"),
        (CLEAN.replace("kind", "kinds"), "Did you mean kinds"),
        (LINES[0], "no rows"),
        ("", "is empty"),
        (b"PK\x03\x04" + bytes(50), "workbook"),
        (bytes(range(256)) * 9, "not UTF-8|not text"),
        (gzip.compress(CLEAN.encode())[:300], "damaged gzip"),
        (parquet()[:-20], "as Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) and 0 < len(value) < 60 else "",
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(ConfigError, match=message):
        load(content)


def test_the_keys_settle_what_cannot_be_worked_out():
    text = "one\ntwo\n" + as_csv(
        [[*row[1:4], row[5]] for row in ROWS], ["t", "1", "2", "kind"], separator=" ", gap="NA"
    )
    content = text.replace("Genève", "Женева").replace("ü", "u").encode("cp1251")
    dataset = load(content, "data.encoding=cp1251", "data.separator=space", "data.header=3")
    assert ["Женева"] in dataset.spec.encoding["columns"][2]["levels"]


def test_a_year_that_comes_first_is_never_taken_for_a_day():
    with pytest.raises(ConfigError, match=r"date_order=dmy or data.date_order=ymd"):
        load(dated("%y-%m-%d"))
    x = load(dated("%y-%m-%d"), "data.date_order=ymd").splits["val"].x
    np.testing.assert_array_equal(x, load(CLEAN).splits["val"].x)
    assert values(["70-01-02", "70-01-03"], "date") == [86400, 2 * 86400]  # No day is 70.


@pytest.mark.parametrize("text", ["a,b\n€µg,0.79\n", "ñZürich", "coding: cp1252, Zürich"])
def test_valid_utf8_is_never_read_as_anything_else(text):
    assert decode(text.encode(), "t.csv") == text


def test_text_that_is_not_utf8_gets_a_notice_that_names_the_key(warnings):
    load(CLEAN.encode() + "é".encode("cp1252"))
    assert "read as Windows-1252. If it isn't, set data.encoding" in warnings()


def test_a_table_of_words_without_a_header_loses_no_row():
    random = np.random.RandomState(0)
    text = as_csv(
        [[random.choice(pair) for pair in (["lo", "hi"], [*"xz"], [*"pq"])] for _ in range(40)],
        None,
    )
    with pytest.raises(ConfigError, match=r"looks like data.*data.header=false"):
        load(text, target=-1)
    assert sum(map(len, load(text, "data.header=false", target=-1).splits.values())) == 40


def test_another_file_may_lack_the_unit_but_not_have_another():
    save(CLEAN, "val.csv")
    splits = load(VARIANTS["units"], "data.val_path=val.csv").splits
    np.testing.assert_array_equal(splits["val"].x, splits["train"].x)
    save(VARIANTS["units"].replace(" m²", " ft²"), "val.csv")
    with pytest.raises(ConfigError, match="ft²' on line 2 of val"):
        load(VARIANTS["units"], "data.val_path=val.csv")


def test_a_stray_word_can_be_declared_missing_or_a_category():
    content = changed(41, "rooms", "many")
    assert "1 missing" in load(content, "data.missing=[many]").fingerprint["column 'rooms'"]
    assert "7 different" in load(content, "data.categories=[rooms]").fingerprint["column 'rooms'"]


def test_a_short_row_is_reported(warnings):
    load(as_csv([row[::-1] for row in ROWS], HEADER[::-1]) + "flat,100\n")
    assert "too few cells, first on line 122" in warnings()


@given(
    st.lists(
        st.sampled_from(
            [
                b"a",
                b"kind",
                b"1",
                b"2,5",
                b",",
                b";",
                b"\n",
                b"\n",
                b'"',
                b" ",
                b"\xff",
                b"\0",
                b"1/2/03",
            ]
        ),
        max_size=40,
    )
)
def test_any_bytes_give_data_or_a_config_error(pieces):
    try:
        dataset = load(b"x,kind\n1,a\n2,b\n4,a\n" + b"".join(pieces), "data.val_fraction=0")
    except ConfigError as error:
        assert str(error).endswith(".")
    else:
        assert np.isfinite(dataset.splits["train"].x).all()
