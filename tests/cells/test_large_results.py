"""A result past the limit is refused, and the cell goes on serving."""

import itertools
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost import CallError
from cellhost.records.policies import MEGABYTE, Limits
from cellhost.records.values import result_to_json

BODY = """
def _cmd_give(self, code: str):
    return eval(code)
async def _cmd_stream(self, count: int):
    for number in range(count):
        yield number
def _cmd_fail(self):
    raise CallError("denied", "No.", seen=itertools.count())
"""
ENDLESS = [
    "itertools.count()",
    "range(10**15)",
    "{'a': [itertools.repeat('x' * 100_000)]}",
    "iter([itertools.count()])",
]


@pytest.fixture
def open_host(home):
    def open_host(**sandbox):
        home.cell("big", BODY, "import itertools, os\nfrom cellhost import CallError")
        home.settings(json.dumps({"limits": {"result_mb": 1}, "sandbox": sandbox}))
        return home.host()

    return open_host


@pytest.mark.parametrize(
    "code",
    ["'x' * (130 << 20)", "[0, 'x' * (130 << 20)]", "[0] + ['x' * (1 << 20)] * 100_000", "['x' * (20 << 20), None]"],
)
def test_a_result_that_would_fill_the_workers_memory_is_refused(open_host, code):
    host = open_host(grants={"big": {"memory_mb": 200}})
    worker = host.call("big", {"code": "os.getpid()"})

    refusal = host.call("big", {"code": code})

    assert refusal["error_type"] == "too_large"
    assert "limits.result_mb" in refusal["error"]
    assert host.call("big", {"code": "os.getpid()"}) == worker


@pytest.mark.parametrize("whitelist", [[], ["big"]])
def test_an_endless_result_is_refused(open_host, whitelist):
    host = open_host(whitelist=whitelist)

    assert [host.call("big", {"code": code})["error_type"] for code in ENDLESS] == ["too_large"] * len(ENDLESS)
    assert host.call("big", {"count": 10**15})["error_type"] == "too_large"
    assert host.call("big", {"count": 5000}) == {"result": list(range(5000))}
    failure = host.call("big", {"command": "fail"})
    assert (failure["error"], "limits.result_mb" in failure["details_left_out"]) == ("No.", True)


@pytest.mark.parametrize(
    "make", [lambda: "x" * (20 << 20), lambda: bytes(20 << 20), lambda: [{"a": "x" * 1000}] * 20_000]
)
def test_a_plainly_oversized_result_is_never_copied(make):
    value = {"outer": {"inner": make()}}
    tracemalloc.start()
    try:
        with pytest.raises(CallError):
            result_to_json(value, Limits(result_mb=1))
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_a_result_that_only_seems_too_large_is_whole():
    value = {"rows": ["x" * 10_000, *range(1000)]}

    assert json.loads(result_to_json(value, Limits(result_mb=1))) == value


def test_a_generator_is_read_little_further_than_the_limit():
    numbers = itertools.count()

    with pytest.raises(CallError):
        result_to_json(("x" * 100_000 for _ in numbers), Limits(result_mb=1))

    assert next(numbers) < 25


@given(st.recursive(st.none() | st.integers() | st.text(max_size=3), st.lists, max_leaves=20), st.integers(-1, 0))
def test_generators_are_refused_exactly_past_the_limit(value, spare):
    def lazily(value):
        return map(lazily, value) if isinstance(value, list) else value

    whole = result_to_json([value], Limits())
    limits = Limits(result_mb=(len(whole) + spare) / MEGABYTE)

    if spare < 0:
        with pytest.raises(CallError):
            result_to_json(lazily([value]), limits)
    else:
        assert result_to_json(lazily([value]), limits) == whole
