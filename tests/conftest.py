import contextlib
import gc
import logging
import os
import signal
import sys
from collections import Counter

import pytest
from hypothesis import settings

from in_process import WorkerInThread, upload_in_process
from runner import redaction
from runner.experiment import runtime
from runner.tracking.store import ENVIRONMENT
from shortcuts import shortcuts
from support import ROOT, Launcher, program_on_path, request

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

os.environ.update(ENVIRONMENT)
os.environ.pop("MLFLOW_TRACKING_URI", None)


def pytest_configure(config):
    """Before any test imports TensorFlow: a real run's settings, and two CPUs for replicas."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    if not config.option.markexpr.startswith("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # The other tests are written for a CPU.
    if not config.option.numprocesses or hasattr(config, "workerinput"):  # It runs tests itself.
        # Tracing makes many objects, and little garbage. A full collection can take a minute.
        gc.set_threshold(50_000, 10, 10**6)
        runtime.start(request("device=cpu", "strategy=mirrored", "strategy.replicas=2").config)
        if not config.option.markexpr.startswith(("gpu", "exhaustive")):
            set_up_quickly()


def set_up_quickly():
    """Trade the speed of long runs for a quick start. The exhaustive tests keep the defaults."""
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context

    # Otherwise each eager operation is wrapped in a function, anew for every model that is built.
    context.ensure_initialized()
    pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, False)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Before any are deselected. test_collection.py compares them with the files."""
    config.collected_files = {item.path for item in items}
    # Files with slow tests go first, so that no core idles while the last one ends.
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[item.path])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Not a fixture, as it must also cover those that tests share."""
    as_shipped = any(map(item.get_closest_marker, ["as_shipped", "slow", "exhaustive", "gpu"]))
    with contextlib.nullcontext() if as_shipped else shortcuts():
        return (yield)


def pytest_collection_finish():
    gc.freeze()  # What has been imported stays, so the collector need not walk it again.


def pytest_sessionfinish(session):
    """With NO_SKIPS set, as CI does, a skipped test fails the run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Each test works in an empty folder, and forgets the modules that it wrote there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != str(ROOT)])
    for name, value in {"handlers": [], "propagate": True}.items():  # A command changes these.
        monkeypatch.setattr(logging.getLogger("runner"), name, value)
    # One test's secret is another's plain word.
    monkeypatch.setattr(redaction, "_seen", dict(redaction._seen))
    before = sys.modules.copy()
    yield tmp_path
    for name in [name for name in sys.modules.copy() if name not in before]:
        known = vars(sys.modules[name])
        if str(tmp_path) in f"{known.get('__file__')} {known.get('__path__')}":
            del sys.modules[name]


@pytest.fixture(scope="session")
def launcher():
    """Untracked, and shared so that tests of one config share its compiled program."""
    return Launcher()


@pytest.fixture
def train(launcher):
    return lambda *overrides: launcher.train(request("tracking=none", *overrides))


@pytest.fixture
def workers_in_threads(monkeypatch):
    """A sweep's worker is a thread, which spares importing TensorFlow. Needs `sweep.workers=1`."""
    monkeypatch.setattr("runner.sweep.executors.local.WorkerProcess", WorkerInThread)


@pytest.fixture
def uploads_in_process(monkeypatch):
    """Uploads happen in this process when a command ends, which spares importing MLflow."""
    upload_in_process(monkeypatch)


@pytest.fixture
def page():
    """A page in real Chromium."""
    from playwright.sync_api import sync_playwright

    chromium = program_on_path("chromium", "chromium-browser")
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser.new_page(viewport={"width": 1500, "height": 900})
        browser.close()
