"""With CELLHOST_NO_SKIPS set, as it is in CI, a test that would skip for want of a program fails."""

import os

import pytest


def _refuse_skip(report):
    if report.skipped and os.environ.get("CELLHOST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skipped, which CELLHOST_NO_SKIPS forbids: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
