"""A pytest plugin that records each test as it starts and ends, so that a kill loses no name."""

import json
import os
from pathlib import Path

import pytest

# Taking the variable away keeps xdist's workers from recording what their controller also does.
_PATH = os.environ.pop("OCCRL_PROGRESS", None)


def _record(test: str, outcome: str, text: str = "") -> None:
    if _PATH:
        with Path(_PATH).open("a", encoding="utf-8") as file:
            file.write(json.dumps([test, outcome, text]) + "\n")


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        _record(report.nodeid, "failed", report.longreprtext)


def pytest_runtest_logstart(nodeid: str) -> None:
    _record(nodeid, "unfinished")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" or not report.passed:
        _record(report.nodeid, report.outcome, report.longreprtext if report.failed else "")
