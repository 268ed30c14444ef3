import os
import signal
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ["MARLCORE_CACHE"] = str(ROOT / "build" / "jit-cache")  # not the user's own
os.environ["XDG_DATA_HOME"] = str(ROOT / "build" / "user-data")  # nor their list of trusted runs
# A shell's background jobs ignore SIGINT, which the processes that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail any test that is skipped, but for a GPU"
    )


def pytest_collection_modifyitems(items):
    if not os.environ.get("RACING_MAPS"):
        items[:] = [item for item in items if not item.get_closest_marker("public_maps")]


def _forbid_skip(report, config):
    if report.skipped and config.getoption("--no-skips") and "GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if "not heavy" in collector.config.getoption("markexpr"):
        return report  # a heavy module skips itself where its libraries are missing
    return _forbid_skip(report, collector.config)


@pytest.fixture(scope="session")
def wheel():
    """The wheel from `make dist`."""
    wheels = sorted((ROOT / "dist").glob("marlcore-*.whl"), key=os.path.getmtime)
    if not wheels:
        pytest.skip("needs the wheel from `make dist`")
    return wheels[-1]
