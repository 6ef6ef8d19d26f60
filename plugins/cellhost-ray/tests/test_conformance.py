import pytest

from cellhost.testing.conformance import CHECKS, Bench


@pytest.fixture(scope="module")
def bench(cluster):
    with Bench("ray") as bench:
        yield bench


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_conforms(bench, check):
    check(bench)
