"""Whichever file of a run is damaged, a command gives the right answer or names that file."""

import json
import re
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import yaml

import runner
from campaign.kinds import (
    KINDS,
    States,
    assert_same,
    command,
    go_back_to,
    outcome,
    runs_in,
    succeed,
)
from campaign.tally import size
from support import tiered

pytestmark = pytest.mark.usefixtures("quickly")

SETTINGS = "tracking=none", "compile=graph", "log.layers=false"
READERS = [["runs"], ["compare", "job"], ["diagnose", "job"], ["evaluate", "job"], ["clean"]]
# The cases of the short form, and a number that covers all of any kind's.
SHORT, ALL = {"arrays": 12, "fit": 3}, 300
# Without one of these, a config is a sound one of an earlier version, which means something else.
LATER_KEYS = {"rescue", "script", "args"}


dump_yaml = partial(yaml.safe_dump, sort_keys=False)


def contents():
    return {file: file.read_bytes() for file in Path("outputs").rglob("[!.]*") if file.is_file()}


def damages(file, chance):
    """What was done to the file, and its contents then, or None if it is gone."""
    whole = file.read_bytes()
    yield from {"removed": None, "emptied": b"", "cut short": whole[: len(whole) // 2]}.items()
    start = int(chance.random() * len(whole))  # One draw, though timings change a file's length.
    zeros = bytes(min(64, len(whole) - start))
    yield f"zeroed from {start}", whole[:start] + zeros + whole[start + 64 :]
    if file.suffix in (".json", ".yaml"):
        record = (json.loads if file.suffix == ".json" else yaml.safe_load)(whole)
        yield "as a list", b"[]"
        dump = partial(json.dumps, indent=2) if file.suffix == ".json" else dump_yaml
        for key in (key for key in record if file.suffix == ".json" or key not in LATER_KEYS):
            yield f"without {key}", dump({k: v for k, v in record.items() if k != key}).encode()


def most_varied_first(chance):
    """Each damage to each sort of file, before any is repeated on another file or key."""
    cases = [(file, *damage) for file in sorted(contents()) for damage in damages(file, chance)]
    seen = Counter()

    def repeats(case):
        sort = re.sub(r"[\da-f]{6,}", "", "/".join(case[0].parts[-2:])), case[1].split()[0]
        seen[sort] += 1
        return seen[sort]

    return sorted(chance.sample(cases, len(cases)), key=repeats)


def changed_since(before, kind):
    """A script that is refused writes down the status that commands had shown for it."""

    def lines(file, files):
        own = (
            (b'  "status"', b'  "reason"')
            if (kind.name, file.name) == ("script", "summary.json")
            else ()
        )
        found = files.get(file, b"no file").split(b"\n")
        return (
            [line.rstrip(b",") for line in found if line and not line.startswith(own)]
            if own
            else found
        )

    after = contents()
    return [file for file in before | after if lines(file, before) != lines(file, after)]


@pytest.mark.parametrize(
    "kind", tiered(KINDS, exhaustive=KINDS.keys() - {"arrays", "fit"}), indirect=True
)
def test_any_damaged_file_is_passed_over_or_named(
    kind, monkeypatch, chance, tally, tmp_path_factory
):
    """The run was killed late, when it had files of every sort."""
    monkeypatch.setattr("runner.store.table.SEGMENT_ROWS", kind.short // 2)  # For several files.
    with (states := States(tmp_path_factory.mktemp("states"))).recorded():
        succeed(*kind.start(kind.short, "name=job", *SETTINGS))
    whole, killed = outcome(), states.copies[len(states.copies) * 4 // 5]
    go_back_to(killed)
    undamaged = [command(*words) for words in READERS]
    assert {result.code for result in undamaged} <= {0, 2}
    saved = [run.checkpoints for run in runs_in("outputs") if run.checkpoints.steps()]
    bests = {one.file(one.latest().best_step).resolve() for one in saved}
    for file, how, damaged in most_varied_first(chance)[: size(SHORT.get(kind.name, 0), ALL) or 4]:
        with tally.case(f"{file} {how}"):
            go_back_to(killed)
            file.unlink() if damaged is None else file.write_bytes(damaged)
            before = contents()
            for words, usual in zip(READERS, undamaged, strict=True):
                if (result := command(*words)).code and result != usual:
                    assert (result.code, file.name in result.err) == (2, True), (words, result.err)
            assert contents() == before
            if (result := command(*kind.resume("job", kind.short, *SETTINGS))).code:
                assert (result.code, file.name in result.err) == (2, True), result.err
                assert not changed_since(before, kind)
                tally.count("refused")
            else:
                # If the best checkpoint is lost, another is the best.
                assert_same(outcome(), whole, "best" if file.resolve() in bests else None)
                tally.count("resumed")
    tally.close(f"damaged files of a run, {kind.name}")


@pytest.mark.parametrize("kind", tiered(KINDS, exhaustive=KINDS.keys() - {"arrays"}), indirect=True)
def test_a_finished_run_that_has_lost_a_file_gives_the_same_answers_or_names_it(
    kind, monkeypatch, tally
):
    monkeypatch.setattr("runner.store.table.SEGMENT_ROWS", kind.short // 2)
    succeed(*kind.start(kind.short, "name=job", *SETTINGS))
    run, refused = runner.Run("outputs/job"), set()

    def weights(which):
        return [array.tobytes() for array in runner.load(run.dir, which).get_weights()]

    questions = {
        "trace": lambda: run.trace().to_numpy().tobytes(),
        "best": lambda: weights("best"),
        "last": lambda: weights("last"),
    }
    answers = {name: ask() for name, ask in questions.items()}
    for file in (
        file for file in contents() if file.parts[1] == "job" and "earlier" not in file.parts
    ):
        file.rename("aside")
        for name, ask in questions.items():
            with tally.case(f"{name} without {file}"):
                try:
                    assert ask() == answers[name]
                    tally.count("the same")
                except runner.ConfigError as error:
                    assert file.name in str(error), error
                    tally.count("refused")
                    refused.add(name)
        Path("aside").rename(file)
    tally.close("questions to a finished run that has lost a file")
    assert refused == set(questions)
