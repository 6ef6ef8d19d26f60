"""What every package's tests share. With CELLHOST_NO_SKIPS set, as in CI, a test that would skip fails."""

import os
import signal

import pytest

# A shell starts a background job with SIGINT ignored, and the programs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
