"""By default, no validation row has its target given away by a training row."""

from datetime import date, timedelta

import numpy as np
import pytest
from table_samples import as_csv, columns_csv, fitted, houses, load, save

from runner.data.prepare import hold_out
from runner.data.table import encoder, source

RANDOM = np.random.RandomState(0)
DAYS = [date(2020, 1, 1) + timedelta(day) for day in range(300)]
WALK = RANDOM.normal(size=300).cumsum().round(3)


def noise(count, repeats=1):
    return RANDOM.normal(size=count).round(4).repeat(repeats)


def coins(count, repeats=1):
    return RANDOM.randint(2, size=count).repeat(repeats)


def rows(dataset):
    return dataset.splits["train"].row, dataset.splits["val"].row


def apart(dataset, size):
    train, val = rows(dataset)
    return not {*train // size} & {*val // size}


def at_random(dataset, classes):
    return rows(dataset)[1].tolist() == np.flatnonzero(hold_out(classes, 0.2, 0)).tolist()


@pytest.mark.parametrize("numbered", [False, True])
def test_copies_stay_on_one_side_even_with_row_numbers_of_their_own(numbered):
    kind, extra = coins(40, 12), {"id": range(480)} if numbered else {}
    content = columns_csv(**extra, a=noise(40, 12), b=noise(40, 12), kind=kind)
    content += "".join(f"{f'{480 + i},' * numbered}{i},{-i},{i % 2}\n" for i in range(60))
    train, val = rows(load(content))
    assert not {*train[train < 480] // 12} & {*val[val < 480] // 12} and len(val) > 90
    assert not apart(load(content, "data.group=none"), 12)


def test_repeats_that_a_few_values_explain_are_split_at_random():
    kind = np.arange(4).repeat(10)
    assert at_random(load(columns_csv(key=[f"k{i}" for i in kind], kind=kind)), kind)


@pytest.mark.parametrize(
    ("name", "spell", "visits", "target"),
    [
        ("patient_id", int, 5, coins),
        ("patient", "P{}".format, 4, coins),
        ("PatientID", int, 20, noise),
        ("subject", int, 15, lambda count, visits: np.sort(coins(count, visits))),
    ],
)
def test_rows_that_share_an_id_and_their_target_stay_on_one_side(name, spell, visits, target):
    ids = [spell(i // visits) for i in range(60 * visits)]
    content = columns_csv(**{name: ids}, a=noise(60 * visits), kind=target(60, visits))
    dataset = load(content)
    assert apart(dataset, visits) and len(dataset.splits["val"]) == 12 * visits
    assert dataset.spec.encoding["left_out"] == {name: "group"}
    assert apart(load(content, f"data.exclude={name}"), visits)
    assert not apart(load(content, "data.group=none"), visits)


def test_a_column_whose_rows_differ_in_their_target_or_that_measures_it_is_no_group():
    age = RANDOM.randint(20, 80, 300)
    kind = (age > 50).astype(int)
    dataset = load(
        columns_csv(shop_id=RANDOM.randint(60, size=300), age=age, a=noise(300), kind=kind)
    )
    assert at_random(dataset, kind) and list(fitted(dataset)) == ["a", "age", "shop_id"]


@pytest.mark.parametrize(
    ("days", "keys"),
    [
        (DAYS, []),
        (DAYS[::-1], []),
        (DAYS[:100] * 3, []),
        ([None, *DAYS[1:]], []),
        (DAYS, ["data.exclude=day"]),
    ],
    ids=["rising", "falling", "one series after another", "with a gap", "not a feature"],
)
def test_rows_in_date_order_are_split_by_time(days, keys):
    content = columns_csv(day=days, a=noise(300), kind=WALK)
    train, val = ([days[row] or date.min for row in part] for part in rows(load(content, *keys)))
    assert max(train) < min(val) and len(val) == 60
    assert at_random(load(content, "data.time=none", *keys), np.zeros(300))


def test_groups_stay_whole_in_a_split_by_time():
    content = columns_csv(
        day=DAYS, case_id=np.arange(7, 307) // 5, a=noise(300), kind=coins(62, 5)[2:302]
    )
    train, val = rows(load(content))
    assert train.max() < val.min() and (val.min() + 7) % 5 == 0


def test_shops_that_run_side_by_side_are_split_by_time_and_keep_their_id():
    shops, sales = np.arange(30).repeat(50), 4 * noise(30, 50) + noise(1500)
    dataset = load(columns_csv(day=DAYS[:50] * 30, shop_id=shops, a=noise(1500), kind=sales))
    assert {*rows(dataset)[1] % 50} == {*range(40, 50)} and "shop_id" in fitted(dataset)


def test_patients_seen_on_the_same_days_are_split_by_patient():
    ids = np.arange(60).repeat(12)
    dataset = load(columns_csv(day=DAYS[:12] * 60, patient=ids, a=noise(720), kind=coins(60, 12)))
    assert apart(dataset, 12) and len(dataset.splits["val"]) == 12 * 12


@pytest.mark.parametrize("size", [60, 100])
def test_classes_that_were_recorded_one_by_one_each_give_their_latest_rows(size):
    _, val = rows(load(columns_csv(day=DAYS, a=noise(300), kind=np.arange(300) // size)))
    assert val.tolist() == [row for row in range(300) if row % size >= 0.8 * size]


@pytest.mark.parametrize(
    ("name", "values", "by_time"),
    [
        ("day", range(1, 301), True),
        ("Year", range(1700, 2000), True),
        ("Time (s)", np.arange(300) / 10, True),
        ("event_time", 1_700_000_000 + 60 * np.arange(300), True),
        ("lap_time", 60 + np.arange(300) / 10, False),
        ("day", [day.day for day in DAYS], False),
    ],
)
def test_numbers_order_the_rows_in_time_if_they_are_moments(name, values, by_time):
    dataset = load(columns_csv(**{name: values}, a=noise(300), kind=WALK))
    assert rows(dataset)[1].min() == 240 if by_time else at_random(dataset, np.zeros(300))


def test_a_date_may_be_spread_over_three_columns():
    days = [day + timedelta(100) for day in DAYS]
    parts = {part: [getattr(day, part) for day in days] for part in ("year", "month", "day")}
    assert rows(load(columns_csv(**parts, kind=WALK)))[1].tolist() == [*range(240, 300)]


def test_a_number_for_each_class_is_no_group():
    kind = np.arange(500) % 25
    content = columns_csv(kind_id=kind, a=noise(500), kind=[f"k{i:02}" for i in kind])
    assert at_random(load(content, "data.exclude=kind_id"), kind)


def test_a_category_that_explains_most_of_a_quantity_stays_a_feature():
    model, age = [f"m{i // 6}" for i in range(900)], noise(900)
    dataset = load(columns_csv(model=model, age=age, kind=3 * noise(150, 6) + age))
    assert at_random(dataset, np.zeros(900)) and "model" in fitted(dataset)


def test_a_town_and_its_region_are_not_copies():
    town, region = ([f"n{i // size}" for i in range(1500)] for size in (15, 150))
    dataset = load(columns_csv(town=town, region=region, kind=noise(100, 15) + noise(1500)))
    assert at_random(dataset, np.zeros(1500))


def test_groups_of_two_are_found_in_a_large_table():
    content = columns_csv(
        key=RANDOM.permutation(15_000).repeat(2), a=noise(30_000), kind=coins(15_000, 2)
    )
    assert apart(load(content), 2)


def test_the_share_of_a_given_file_that_training_has_too_is_measured():
    save(as_csv(houses()[110:] + houses(30, seed=1)), "val.csv")
    assert load(as_csv(houses()), "data.val_path=val.csv").overlap == {"val": 10 / 40}


def test_a_stored_encoding_is_used_in_place_of_todays_rules():
    """As format 1 read it: the day first, and -200 as a number."""
    level = np.where(np.arange(300) % 6, WALK, -200)
    path = save(columns_csv(day=[f"{day:%y-%m-%d}" for day in DAYS], a=level, kind=WALK))
    keys = {"target": "kind", "group": None, "time": None}
    then = source.read(path, date_order="dmy", numbers="a", **keys)
    stored = {key: value for key, value in then.encoding.items() if key != "split"}
    stored["dialect"] |= {"date_order": None}
    now = source.read(path, stored=stored, **keys)
    assert now.fingerprint == then.fingerprint
    np.testing.assert_array_equal(now.val.x, then.val.x)
    new = encoder.from_columns({"day": ["19-01-70"], "a": [1]}, stored)
    assert encoder.model_inputs(new, stored)["day"] == [18 * 86400]


def test_a_run_keeps_the_split_that_it_found():
    path = save(columns_csv(day=DAYS, a=noise(300), kind=WALK))
    first = source.read(path, target="kind")
    assert source.read(path, target="kind", stored=first.encoding).val.row.tolist() == [
        *range(240, 300)
    ]
