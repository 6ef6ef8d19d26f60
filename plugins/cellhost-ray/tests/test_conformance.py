import pytest

from cellhost.testing.conformance import CHECKS, Bench


@pytest.fixture(scope="module")
def bench(cluster):
    with Bench("ray") as bench:
        yield bench


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_conforms(bench, check):
    check(bench)


def test_shell_runs_on_a_node(bench):
    result = bench.host.call("shell", {"command": "run", "cmd": "seq 3; cat ../.env"})
    assert (result["exit_code"], result["output"]) == (1, "1\n2\n3\n")
