"""The forms of a run, cancellation, connections and forks."""

import asyncio
import gc
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from providers.base import Say
from pydantic_ai.models import infer_model

from cellhost import Cancellation, CellhostError
from cellhost.agent import TextDelta

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def in_a_fork(work):
    def report():
        try:
            sending.send(work())
        except CellhostError as error:
            sending.send(str(error))

    receiving, sending = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=report, daemon=True)
    child.start()
    assert receiving.poll(60)
    child.join()
    return receiving.recv()


def test_all_forms_of_run_share_one_connection(loop, provider):
    agent = loop(provider.name)
    provider.add(*"12345")

    async def within_an_event_loop():
        return [await agent.arun("Hi"), agent.run("Hi"), [event async for event in agent.astream("Hi")][-1]]

    results = [agent.run("Hi"), list(agent.stream("Hi"))[-1], *asyncio.run(within_an_event_loop())]
    assert [result.text for result in results] == list("12345")
    assert len(set(provider.ports)) == 1


def test_runs_overlap(loop, anthropic):
    agent, pause = loop(anthropic.name, stream=True), threading.Event()
    anthropic.add(*[Say("A slow answer.", pause=pause)] * 4)
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(agent.run, ["Hi"] * 4)
        wait_until(lambda: len(anthropic.requests) == 4)
        pause.set()
        assert [result.text for result in results] == ["A slow answer."] * 4


def test_a_cancelled_run_keeps_what_was_said_and_the_conversation_goes_on(loop, provider, request):
    agent, cancellation, pause = loop(provider.name), Cancellation(), threading.Event()
    provider.add(Say("Once upon a time", thinking="A story.", pause=pause), "The end.")
    for event in agent.stream("Tell.", session_id=request.node.name, cancellation=cancellation):
        if isinstance(event, TextDelta):
            cancellation.cancel()
    pause.set()

    assert (event.stop_reason, event.text) == ("cancelled", "Once u")
    wait_until(lambda: provider.closed_ports)
    assert agent.run("Go on.", session_id=request.node.name).text == "The end."


def test_a_loop_that_is_dropped_closes_its_connections(loop, anthropic):
    anthropic.add("Hello.")
    loop(anthropic.name).run("Hi")
    wait_until(lambda: gc.collect() >= 0 and anthropic.closed_ports == anthropic.ports)


def test_a_forked_child_has_its_own_connection(loop, anthropic):
    agent = loop(anthropic.name, tools=[])
    anthropic.add("Parent.", "Child.", "Parent again.")
    texts = [agent.run("Hi").text, in_a_fork(lambda: agent.run("Hi").text), agent.run("Hi").text]

    assert texts == ["Parent.", "Child.", "Parent again."]
    assert anthropic.ports[0] == anthropic.ports[2] != anthropic.ports[1]


def test_a_given_model_may_cross_a_fork_only_while_it_has_no_connections(loop, anthropic):
    agent = loop(client=infer_model(anthropic.name), tools=[])
    anthropic.add("Child.", "Parent.")
    assert in_a_fork(lambda: agent.run("Hi").text) == "Child."
    assert agent.run("Hi").text == "Parent."
    assert "Make it after the fork" in in_a_fork(lambda: agent.run("Hi").text)


def test_a_host_that_opens_no_model_does_not_import_pydantic_ai(tmp_path):
    code = (
        "import sys, cellhost\nwith cellhost.Host('.'): print([each for each in sys.modules if 'pydantic_ai' in each])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "['cellhost_pydantic_ai']\n"
    )
