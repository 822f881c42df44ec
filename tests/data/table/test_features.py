"""What columns become, which are left out, and how the rows are split."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from table_samples import (
    HEADER,
    as_csv,
    columns_csv,
    fitted,
    houses,
    json_lines,
    keys,
    load,
    save,
    workbook,
)

from runner.errors import ConfigError
from support import cli

ROWS = houses()
CLEAN = as_csv(ROWS)


def with_column(name, cells, rows=ROWS):
    return as_csv([[*row, cell] for row, cell in zip(rows, cells, strict=True)], [*HEADER, name])


def test_features_equal_scikit_learns_fitted_on_the_training_rows():
    dataset = load(CLEAN, "data.exclude=[Sold On]")
    frame = pd.read_csv("t.csv")
    train, val = (frame.iloc[dataset.splits[name].row] for name in ("train", "val"))
    numbers = ["Area (m²)", "price", "rooms"]
    scaler = make_pipeline(SimpleImputer(strategy="median"), StandardScaler()).fit(train[numbers])
    hot = OneHotEncoder(sparse_output=False).fit(train[["Town"]])
    expected = np.hstack(
        [
            scaler.transform(val[numbers]),
            val[["Area (m²)"]].isna(),
            hot.transform(val[["Town"]]) - hot.transform(train[["Town"]]).mean(axis=0),
        ]
    )
    np.testing.assert_allclose(dataset.splits["val"].x, expected, atol=1e-6)
    assert [dataset.spec.classes[i] for i in dataset.splits["val"].y] == list(val["kind"])


def test_validation_rows_have_no_say_in_the_features():
    before = load(CLEAN)
    rows = [list(row) for row in ROWS]
    for row in before.splits["val"].row:
        rows[row][:4] = [rows[row][0].replace(year=1990, day=1), "Basel", 5.0, None]
    after = load(as_csv(rows))
    np.testing.assert_array_equal(after.splits["train"].x, before.splits["train"].x)
    assert not after.splits["val"].x[:, -4:].any()  # An unseen town is the average town.


def test_without_normalize_numbers_stay_as_they_are():
    split = load(CLEAN, "data.features=[rooms]", "data.normalize=false").splits["train"]
    assert split.x[:, 0].tolist() == [ROWS[row][3] for row in split.row]


def test_a_date_gives_its_trend_weekday_and_season():
    split = load(CLEAN, "data.features=[Sold On]").splits["train"]
    days = pd.to_datetime([ROWS[row][0] for row in split.row])
    trend, week_sin, year_sin, week_cos, year_cos = split.x.T
    assert np.corrcoef(trend, days.astype("int64"))[0, 1] == pytest.approx(1)
    weekday = np.round(np.arctan2(week_sin, week_cos) / (2 * np.pi) * 7 + 3) % 7  # From a Thursday.
    assert weekday.tolist() == days.day_of_week.tolist()
    season = np.exp(2j * np.pi * days.day_of_year.to_numpy() / 365.25)
    np.testing.assert_allclose(year_cos + 1j * year_sin, season, atol=0.04)


@pytest.mark.parametrize(
    ("name", "cell", "reason"),
    [
        ("country", lambda i: "CH", "constant"),
        ("rate", lambda i: 0.3 if i % 7 else 0.1 + 0.2, "constant"),
        ("rate", lambda i: 0.3 if i % 7 else float(np.float32(0.3)), "constant"),
        ("rate", lambda i: 0.0 if i % 7 else 0.1 + 0.2 - 0.3, "constant"),
        ("notes", lambda i: None, "empty"),
        ("code", lambda i: f"H-{i * 7919 % 1000}", "identifier"),
        ("n", lambda i: i + 1, "identifier"),
        ("owner_id", lambda i: i * 7919 % 100, "identifier"),
        ("CustomerId", lambda i: 150_000 + i * 7919 % 1000, "identifier"),
        ("ticket", lambda i: f"A/{i} 21" if i % 4 == 0 else i * 31, "identifier"),
        ("notes", lambda i: f"The roof was mended in {1900 + i}", "free text"),
    ],
)
def test_a_useless_column_is_left_out_with_a_notice(name, cell, reason, warnings):
    dataset = load(with_column(name, map(cell, range(len(ROWS)))))
    assert dataset.spec.encoding["left_out"] == {name: reason}
    assert f"'{name}' ({reason})" in warnings()
    np.testing.assert_array_equal(dataset.splits["val"].x, load(CLEAN).splits["val"].x)


@pytest.mark.parametrize(
    ("name", "cell", "kind"),
    [
        ("amount paid", lambda i: i * 7919 % 1000, "number"),
        ("postcode", lambda i: f"{i % 3 * 5000 + 1067:05}", "category"),
        ("agent", lambda i: ["007", "7", "12"][i % 3], "category"),
        ("children", lambda i: ["0", "1", "2", "3+"][i % 4], "category"),
        ("floor", lambda i: ["ground", "1", "2", "3"][i % 4], "category"),
        ("time", lambda i: f"{i % 24:02}.00.00", "number"),
        ("shift", lambda i: f"{i % 3 * 8}:00", "category"),
        ("dose", lambda i: [0, 0.1, 1, 10, 100, 1000][i % 6], "number"),
        ("shipped", lambda i: 45_000 + i * 7919 % 600, "number"),
        ("charge", lambda i: i * 7919 % 100 * 1e-19, "number"),
        ("garden", lambda i: "yes" if i % 3 else None, "category"),
        (
            "view",
            lambda i: ["Neither good nor very bad", "It is very good indeed"][i % 2],
            "category",
        ),
    ],
)
def test_a_useful_column_is_kept(name, cell, kind, warnings):
    assert fitted(load(with_column(name, map(cell, range(len(ROWS))))))[name]["type"] == kind
    assert not warnings()


@pytest.mark.parametrize("spelling", ["%H.%M.%S", "%H:%M", "%I:%M:%S %p"])
def test_a_time_of_day_counts_in_hours_and_does_not_order_the_rows(spelling, warnings):
    minutes = np.arange(len(ROWS)) * 37
    times = pd.to_datetime(minutes, unit="m").strftime(spelling)
    split = load(with_column("time", times), "data.features=time", "data.normalize=false").splits
    np.testing.assert_allclose(split["val"].x[:, 0], minutes[split["val"].row] / 60 % 24, 1e-6)
    assert not warnings()


def test_naming_a_column_overrides_its_type_and_keeps_it():
    content = with_column("n", range(len(ROWS)))
    columns = fitted(
        load(content, "data.numbers=n", "data.categories=[ROOMS]", "data.exclude=[Area (m²),0]")
    )
    assert {name: column["type"] for name, column in columns.items()} == {
        "n": "number",
        "price": "number",
        "rooms": "category",
        "Town": "category",
    }
    assert fitted(load(content, "data.dates=n", "data.missing=0"))["n"]["type"] == "date"


def test_top_categories_keeps_the_commonest():
    content = with_column("c", ["x"] * 70 + ["y"] * 40 + ["a"] * 10)
    assert fitted(load(content, "data.top_categories=2"))["c"]["levels"] == [["x"], ["y"]]


def test_spellings_merge_unless_case_matters(warnings):
    content = with_column("c", ["old", "old", "Old", "x", "X"] * 24)
    assert fitted(load(content))["c"]["levels"] == [["X"], ["old", "Old"], ["x"]]
    assert "'Old' = 'old'" in warnings()
    assert len(fitted(load(content, "data.match_case=true"))["c"]["levels"]) == 4


def test_codes_that_differ_in_case_are_not_merged_unasked():
    content = with_column("c", ["AA", "Aa", "aa"] * 40)
    assert fitted(load(content))["c"]["levels"] == [["AA"], ["Aa"], ["aa"]]
    assert (
        len(fitted(load(content, "data.match_case=false", "data.categories=c"))["c"]["levels"]) == 1
    )
    with pytest.raises(ConfigError, match=r"'AA', 'Aa', 'aa'. Set data.match_case=true"):
        load(content, target="c")
    assert load(content, "data.match_case=true", target="c").spec.classes == ["AA", "Aa", "aa"]


@pytest.mark.parametrize(
    "labels",
    [
        ["007", "01", "02", "7"],
        ["+1", "-1"],
        [f"{code:02}" for code in range(30)],
        [f"{hour:02}:00" for hour in range(24)],
    ],
)
def test_a_targets_labels_are_never_rewritten(labels):
    cells = [labels[i % len(labels)] for i in range(len(ROWS))]
    dataset = load(with_column("label", cells), target="label")
    split = dataset.splits["val"]
    assert dataset.spec.classes == labels
    assert [labels[i] for i in split.y] == [cells[row] for row in split.row]


def test_na_in_a_target_is_asked_about_unless_the_numbers_show_that_it_is_a_gap():
    rows = [[*row[:5], ["EU", "NA", "APAC"][i % 3]] for i, row in enumerate(ROWS)]
    with pytest.raises(ConfigError, match=r"'NA' on line 3 .*data.missing=\[\]"):
        load(as_csv(rows))
    assert load(as_csv(rows), "data.missing=[]").spec.classes == ["APAC", "EU", "NA"]
    assert load(as_csv(rows), "data.missing=['NA']").spec.classes == ["APAC", "EU"]
    assert load(as_csv(rows, gap="NA")).spec.classes == ["APAC", "EU"]


@pytest.mark.parametrize(
    ("marker", "top", "target"), [(-200, 9, "level"), (9999, 9, "kind"), (-200, 1500, "kind")]
)
def test_a_number_that_may_mark_gaps_is_asked_about(marker, top, target):
    real = np.random.RandomState(0).uniform(1, top, len(ROWS)).round(2)
    content = with_column("level", [marker if i % 6 == 0 else v for i, v in enumerate(real)])
    with pytest.raises(ConfigError, match=rf"{marker} in 20 rows.*data.missing=.*data.numbers"):
        load(content, target=target)
    gaps = load(content, f"data.missing=[{marker}]", target=target).fingerprint["column 'level'"]
    assert f"mean {np.delete(real, np.s_[::6]).mean():.6g}, 20 missing" in gaps
    assert (
        "0 missing"
        in load(content, "data.numbers=level", target=target).fingerprint["column 'level'"]
    )


def test_a_named_column_that_varies_only_by_rounding_is_not_blown_up():
    content = with_column("rate", [0.3 if i % 7 else 0.1 + 0.2 for i in range(len(ROWS))])
    assert fitted(load(content, "data.numbers=rate"))["rate"]["scale"] == 1


def test_more_than_a_thousand_categories_are_all_kept_as_far_as_there_is_room(monkeypatch):
    town = np.arange(12_000) % 1200
    content = columns_csv(town=[f"t{i}" for i in town], kind=town % 2)
    dataset = load(content)
    train, val = dataset.splits.values()
    learned = np.zeros(1200, int)
    learned[train.x.argmax(1)] = train.y
    assert dataset.spec.input_shape == (1200,) and (learned[val.x.argmax(1)] == val.y).all()
    monkeypatch.setattr("runner.data.table.features._MAX_VALUES", 4 * 12_000 * 50)
    assert load(content).spec.input_shape == (50,)


def test_rows_without_a_target_are_left_out_and_the_rest_keep_their_numbers(warnings):
    rows = [[*row[:5], "NA" if i in (3, 50) else row[5]] for i, row in enumerate(ROWS)]
    used = np.concatenate([split.row for split in load(as_csv(rows, gap="NA")).splits.values()])
    assert set(range(len(ROWS))) - set(used) == {3, 50}
    assert "Left out 2 rows with no 'kind', first on line 5 " in warnings()
    assert "NA" in load(as_csv(rows), "data.missing=[]").spec.classes


def test_an_extreme_value_gets_a_warning_until_it_is_declared_missing(warnings):
    content = with_column("age", [-999.0 if i == 8 else i % 40 for i in range(len(ROWS))])
    assert fitted(load(content, "data.missing=[-999]"))["age"]["mean"] > 15
    assert not warnings()
    load(content)
    assert "'age' has 1 extreme value, such as '-999.0' on line 10 " in warnings()


@pytest.mark.parametrize(
    ("target", "cell"),
    [
        ("kind", lambda row: row[5][0]),
        ("kind", lambda row: ord(row[5][0]) + row[3] / 10),
        ("price", lambda row: row[4] * 1.077),
    ],
)
def test_a_column_that_gives_the_target_away_gets_a_warning(target, cell, warnings):
    rows = sorted(ROWS, key=lambda row: row[5])  # Sorted rows mustn't make other columns suspect.
    load(with_column("twin", map(cell, rows), rows), target=target)
    assert "from column 'twin' alone" in warnings()


def test_a_file_without_a_header_takes_positions():
    dataset = load(as_csv(ROWS, None), "data.header=false", "data.exclude=[0,4]", target=-1)
    assert list(fitted(dataset)) == ["1", "2", "3"]
    assert sum(map(len, dataset.splits.values())) == len(ROWS)
    assert dataset.spec.classes == ["flat", "loft", "villa"]


def test_a_weight_column_weighs_rows_and_is_no_feature():
    dataset = load(CLEAN, "data.weight=rooms")
    split = dataset.splits["val"]
    assert split.weight.tolist() == [ROWS[row][3] for row in split.row]
    assert "rooms" not in fitted(dataset)


def test_groups_stay_together():
    content = with_column("street", [f"s{i % 15}" for i in range(len(ROWS))])
    held = []
    for seed in (0, 1):
        dataset = load(content, "data.group=street", f"data.split_seed={seed}")
        train, val = (set(dataset.splits[name].row % 15) for name in ("train", "val"))
        assert not train & val and len(val) == 3 and "street" not in fitted(dataset)
        held.append(val)
    assert held[0] != held[1]


def test_a_time_split_validates_on_the_latest_rows():
    splits = load(CLEAN, "data.time=sold on", "data.val_fraction=0.25").splits
    train, val = ([ROWS[row][0] for row in splits[name].row] for name in ("train", "val"))
    assert max(train) < min(val) and abs(len(val) - 30) <= 1


def test_separate_files_are_read_with_the_training_files_figures():
    save(as_csv([row[::-1] for row in ROWS[:30]], HEADER[::-1], separator=";"), "val.csv")
    save(as_csv(ROWS[30:40]), "test.csv")
    splits = load(CLEAN, "data.val_path=val.csv", "data.test_path=test.csv").splits
    assert len(splits["train"]) == len(ROWS)
    for name, rows in (("val", slice(30)), ("test", slice(30, 40))):
        np.testing.assert_array_equal(splits[name].x, splits["train"].x[rows])
        np.testing.assert_array_equal(splits[name].y, splits["train"].y[rows])


def test_several_targets_are_several_outputs():
    dataset = load(CLEAN, target="[price,rooms]")
    split = dataset.splits["val"]
    np.testing.assert_allclose(split.y, [[ROWS[row][4], ROWS[row][3]] for row in split.row])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.target=null"], "Add data.target=… with one of: Sold On, Town"),
        (["data.target=9"], "no such column"),
        (["data.target=Sold On"], "holds dates"),
        (["data.exclude=[Twon]"], "data.exclude names 'Twon'.*Did you mean Town"),
        (["data.features=[kind]"], "both data.target and data.features"),
        (["data.features=[]"], "no column to learn from"),
        (["data.weight=Area (m²)"], "negative or missing on line"),
        (["data.numbers=Town"], "holds numbers, but has"),
        (["data.group=Town"], "no value on line 9 "),
        (["data.group=kind"], "class '.*' on line .* is in no training row"),
        (["data.time=kind"], "neither dates nor numbers"),
        (["data.time=rooms", "data.group=rooms"], "each decide the validation rows"),
        (["data.time=rooms", "data.val_fraction=0"], "asks for none"),
        (["data.val_path=none.csv"], "is not there"),
        (["data.val_path=other.csv"], "other.csv lacks the columns 'Area"),
        (["data.decimal=dot"], "point or comma"),
        (["loss=mse"], "targets are text"),
    ],
)
def test_a_bad_key_is_refused(overrides, message):
    save("Town,kind\nBern,flat\n", "other.csv")
    with pytest.raises(ConfigError, match=message):
        load(CLEAN, *overrides)


def test_a_refused_table_leaves_no_run(project):
    result = cli("train", *keys(save(CLEAN)), "data.target=9")
    assert result.code == 2 and "no such column" in result.err
    assert not (project / "outputs").exists()


def test_a_real_table_is_classified_well_and_its_types_are_printed():
    wine = load_wine(as_frame=True).frame
    wine["colour"] = np.where(wine["hue"] > 1, "pale", "deep")
    wine.to_csv("t.csv")
    result = cli(
        "train", *keys(target="target"), "tracking=none", "train.steps=400", "compile=graph"
    )
    assert "proline" in result.err.split("  numbers")[1].split("\n")[0]
    assert "categories  colour (2)" in result.err and "'0' (identifier)" in result.err
    assert float(result.out.split("best")[1].split("val/accuracy")[1].split()[0]) >= 0.97


@pytest.mark.slow
def test_a_real_regression_is_near_ridge_in_the_users_units(train):
    frame = load_diabetes(as_frame=True, scaled=False).frame
    splits = load(frame.to_csv(index=False), target="target").splits
    fit, val = (frame.iloc[splits[name].row] for name in ("train", "val"))
    ridge = make_pipeline(StandardScaler(), Ridge()).fit(fit.iloc[:, :-1], fit["target"])
    bar = np.sqrt(np.mean((ridge.predict(val.iloc[:, :-1]) - val["target"]) ** 2))
    run = train(*keys(target="target"), "train.steps=400", "compile=graph")
    assert run.summary["best"]["metrics"]["val/rmse"] == pytest.approx(bar, rel=0.1)


def test_a_sheet_may_have_a_margin_a_footer_and_line_breaks_in_cells():
    note = "seen\n" + ", ".join("abcdefg")
    rows = [[None, *row, note if i % 2 else "ok"] for i, row in enumerate(ROWS)]
    sheet = workbook([*rows, [], [None, "Source: the land registry"]], [None, *HEADER, "note"])
    same = with_column("note", ["ok", note.replace("\n", " ")] * 60)
    np.testing.assert_array_equal(load(sheet).splits["val"].x, load(same).splits["val"].x)


def test_true_and_false_in_json_lines_are_classes_as_written():
    content = json_lines([[row[3], row[3] > 3] for row in ROWS], ["rooms", "kind"])
    assert load(content).spec.classes == ["false", "true"]
