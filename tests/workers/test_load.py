"""Order, concurrency, the cap on workers, and the limits on size."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cellhost import Cancellation
from support import wait_until


def queue(host, calls):
    """Make (tool, arguments) calls that arrive in this order, and give their results."""

    async def main():
        return await asyncio.gather(*(host.acall(*call) for call in calls))

    return asyncio.run(main())


def test_calls_to_one_cell_run_in_their_order_of_arrival(rig):
    host = rig.start()
    codes = [f"time.sleep({0.003 * (number % 3)}); note({number}); value = {number}" for number in range(60)]
    results = queue(host, [("cell", {"command": "run", "code": code}) for code in codes])
    assert results == [{"result": number} for number in range(60)]
    assert rig.journal() == [str(number) for number in range(60)]


def test_a_crash_costs_the_calls_behind_it_nothing(rig):
    host = rig.start()
    codes = ["time.sleep(0.05); os._exit(1)", "value = 1", "os._exit(1)", "value = 2"]
    results = queue(host, [("cell", {"command": "run", "code": code}) for code in codes])
    assert [result.get("result") or result["error_type"] for result in results] == ["crashed", 1, "crashed", 2]


def test_waiting_does_not_count_toward_the_timeout(forked):
    host = forked.start(timeout=1.5)
    assert queue(host, [("cell", {"command": "run", "code": "time.sleep(0.2)"})] * 10) == [{"result": None}] * 10


def test_every_thread_gets_its_own_reply(rig):
    rig.start("cell", "other", body="concurrency = 2")
    with ThreadPoolExecutor(16) as threads:
        results = threads.map(lambda n: rig.call("echo", ("cell", "other")[n % 2], value=n)["result"], range(1000))
        assert list(results) == list(range(1000))


def test_concurrency_gives_that_many_workers_and_no_more(rig):
    rig.start(body="concurrency = 3")
    calls = [rig.reach(gate) for gate in "abc"]
    fourth = rig.begin("who")
    rig.open("b")
    assert fourth.result(20) == calls[1].result(20)
    rig.open("a")
    rig.open("c")
    assert len({call.result(20)["result"] for call in calls}) == 3


def test_a_stuck_cell_holds_up_no_other(forked):
    forked.start("cell", "other")
    forked.reach("never")
    assert forked.call("echo", "other", value=1) == {"result": 1}


def test_cancelling_a_queued_call_spares_the_running_one(forked):
    forked.start()
    running, token = forked.reach("first"), Cancellation()
    queued = forked.begin("gate", options={"cancellation": token}, name="second")
    token.cancel()
    assert queued.result(20)["cancelled"]
    forked.open("first")
    assert running.result(20) == {"result": forked.who()}
    assert forked.journal() == ["first"]


def test_the_longest_idle_worker_makes_way(forked):
    forked.start("a", "b", "c", max_workers=2)
    first = {name: forked.who(name) for name in "ab"}
    forked.who("a")
    forked.who("c")
    assert forked.who("a") == first["a"]
    assert forked.who("b") != first["b"]


def test_at_the_cap_a_call_waits_for_a_busy_worker(forked):
    forked.start("cell", "other", max_workers=1)
    running, waiting = forked.reach("first"), forked.begin("run", "other", code="note('second')")
    time.sleep(0.2)  # Time to do what it mustn't.
    assert forked.journal() == ["first"]
    forked.open("first")
    assert "result" in running.result(20)
    assert waiting.result(20) == {"result": None}


def test_at_the_cap_a_busy_cell_starves_no_other(forked):
    forked.start("cell", "other", max_workers=1)
    served = []

    def keep_busy():
        while not served:
            forked.run("time.sleep(0.01); note('busy')")

    with ThreadPoolExecutor(3) as threads:
        for _ in range(3):
            threads.submit(keep_busy)
        try:
            wait_until(forked.journal)
            assert forked.begin("echo", "other", value=1).result(20) == {"result": 1}
        finally:
            served.append(True)


def test_a_call_that_waits_for_room_can_be_cancelled(forked):
    forked.start("cell", "other", max_workers=1)
    forked.reach("first")
    token = Cancellation()
    waiting = forked.begin("who", "other", {"cancellation": token})
    time.sleep(0.1)
    token.cancel()
    assert waiting.result(20)["cancelled"]
    forked.open("first")
    assert forked.who("other")


def test_an_idle_worker_is_unloaded_and_the_next_call_starts_another(rig):
    rig.start(idle_timeout=0.2, body="def on_unload(self): note(WORKER)")
    worker = rig.who()
    wait_until(lambda: worker in rig.journal())
    assert rig.who() != worker


def test_a_running_call_finishes_on_the_version_that_it_began_on(rig):
    host = rig.start()
    running = rig.reach("first")
    rig.prepare(body="def _cmd_new(self): return 'new'")
    host.reload()
    assert rig.call("new") == {"result": "new"}
    rig.open("first")
    assert "result" in running.result(20)
    rig.wait_for_end("first")


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


def test_input_and_results_past_a_limit_are_refused_and_the_worker_lives_on(rig):
    rig.start(limits={"arguments_mb": 1, "result_mb": 2, "nesting": 10})
    worker = rig.who()
    refusals = {
        "limits.arguments_mb": [rig.call("echo", value="x" * (1 << 20))],
        "limits.result_mb": [rig.run("value = 'x' * (2 << 20)")],
        "limits.nesting": [
            rig.call("echo", value=nested(10)),
            rig.run(f"value = {nested(10)}"),
            rig.run("value = []; value.append(value)"),
        ],
    }
    for setting, results in refusals.items():
        assert [(result["error_type"], setting in result["error"]) for result in results] == [
            ("too_large", True)
        ] * len(results)
    assert rig.call("echo", value=nested(9)) == {"result": nested(9)}
    assert rig.who() == worker


@pytest.mark.parametrize("total", ["3", "float('inf')"])
def test_progress_reaches_only_the_call_that_it_belongs_to(forked, total):
    host, heard = forked.start(), []
    forked.run("self.report_progress('unheard')")
    host.call("cell", {"command": "run", "code": f"self.report_progress('a', 1, {total})"}, on_progress=heard.append)
    assert [(item.message, item.done, item.total) for item in heard] == [("a", 1, 3 if total == "3" else None)]
