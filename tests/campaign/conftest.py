"""The reliability campaign. docs/reference/reliability.md says how to run all of it."""

import os
import random
from collections import Counter, defaultdict

import pytest

from campaign.kinds import KINDS
from campaign.tally import SHARE, Tally
from shortcuts import shortcuts

if SHARE:  # Runs in this process take a few steps. Victims take many, so they don't get this.
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"


@pytest.fixture
def chance(request):
    return random.Random(f"{os.environ.get('CAMPAIGN_SEED', 0)} {request.node.name}")


@pytest.fixture
def tally(record_property):
    """Its counts are printed at the end of the test run, whether or not the test passed."""
    return Tally(lambda part, counts: record_property("campaign", (part, counts)))


@pytest.fixture
def kind(request, launcher, monkeypatch):
    """A kind of run, with its project's files. Commands in this process share compiled programs."""
    monkeypatch.setattr("runner.execute.ProgramCache", lambda **_: launcher.cache)
    KINDS[request.param].write()
    return KINDS[request.param]


@pytest.fixture
def quickly():
    """For the parts that are about files."""
    with shortcuts():
        yield


def totals(reporter):
    """The outcomes and the seconds of each part, over all its tests."""
    counts, seconds = defaultdict(Counter), Counter()
    for report in (*reporter.stats.get("passed", ()), *reporter.stats.get("failed", ())):
        for part, found in (value for name, value in report.user_properties if name == "campaign"):
            counts[part].update(found)
            seconds[part] += report.duration
    return counts, seconds


def pytest_terminal_summary(terminalreporter):
    counts, seconds = totals(terminalreporter)
    for part, found in sorted(counts.items()):
        each = ", ".join(f"{number} {outcome}" for outcome, number in found.most_common())
        terminalreporter.write_line(f"{part}: {found.total()} in {seconds[part]:.0f} s ({each})")


def pytest_sessionfinish(session):
    """Four combinations in five must train. One test's lot is too small to judge that by."""
    if reporter := session.config.pluginmanager.get_plugin("terminalreporter"):
        parts = (found for part, found in totals(reporter)[0].items() if "combinations" in part)
        if (found := sum(parts, Counter())).total() >= 100 and found[
            "finished"
        ] < 0.8 * found.total():
            reporter.write_line(f"\nFAILED: under 80% of the combinations trained: {dict(found)}")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
