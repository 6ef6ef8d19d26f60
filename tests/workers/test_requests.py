"""A confined command asks the host, and waits for its answer."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cellhost import Call, Cancellation, NodeWorker
from support import wait_until

BODY = """
def ask(self, question, call=None):
    from cellhost import Approval, CallError
    approval = Approval(kind="grant", question=question, can_remember=True, tool="shell", session_id="other")
    try:
        return (call or self.current_call()).require_approval(approval)
    except CallError as error:
        return str(error)

def _cmd_ask(self):
    from cellhost import Approval
    hold("asking")
    note("began")
    self.current_call().require_approval(Approval(kind="write", question="Go on?"))
    note("approved")
    return WORKER

async def _cmd_gather(self):
    import asyncio
    return await asyncio.gather(*(asyncio.to_thread(self.ask, word) for word in ("yes", "no", "yes")))
"""
ASK = {"command": "ask"}


class Person:
    """An approver who says yes, but only when the test lets them."""

    def __init__(self):
        self.asked, self.may_answer = threading.Event(), threading.Event()

    def __call__(self, approval):
        self.asked.set()
        return self.may_answer.wait(60)


@pytest.fixture
def person():
    yield (person := Person())
    person.may_answer.set()


def run(rig, code, **options):
    return rig.host.call("cell", {"command": "run", "code": code}, **options)


def agrees_to_yes(approval):
    return approval.question.endswith('"yes"')


def test_the_calls_own_approver_decides_and_the_worker_lives_on(rig):
    host, asked = rig.start(body=BODY), []
    worker = rig.who()

    assert host.call("cell", ASK, approve=lambda _: True) == {"result": worker}
    refused, unasked = host.call("cell", ASK, approve=lambda _: False), host.call("cell", ASK)
    assert (refused["error_type"], unasked["error_type"]) == ("denied", "denied")
    assert refused["error"].startswith("The user said no")
    assert unasked["error"].startswith("Nobody could be asked")
    assert rig.journal() == ["began", "approved", "began", "began"]

    code = "value = self.ask('Allow\\nthe \"network\"?'), self.current_call().session_id"
    assert run(rig, code, session_id="s", approve=lambda it: asked.append(it) or "always") == {"result": [True, "s"]}
    [approval] = asked
    assert approval.question.endswith('no more rights: "Allow\\nthe \\"network\\"?"')
    assert (approval.kind, approval.can_remember, approval.tool, approval.session_id) == ("cell", False, "cell", "s")
    assert rig.who() == worker


def test_a_secret_is_masked_in_the_question_and_the_cell_learns_nothing_by_it(forked):
    host, asked = forked.start(body=BODY), []
    host.secrets.add(secret := 'hunter2"hunter2\\hunter2')

    told = run(forked, f"value = 'hunter2' in self.ask({secret!r})", approve=lambda it: asked.append(it) or False)
    assert told == {"result": True}
    assert "hunter2" not in asked[0].question


def test_the_rest_of_a_call_is_for_whitelisted_cells(forked):
    forked.start()
    assert "whitelisted" in forked.run("self.current_call().host")["error"]


def test_a_faulty_approver_is_a_no_and_its_words_stay_in_the_host(forked, caplog):
    def broken(approval):
        raise BrokenPipeError("the host's own words")

    result = forked.start(body=BODY).call("cell", ASK, approve=broken)
    assert result["error_type"] == "denied"
    assert "own words" not in str(result)
    assert "own words" in caplog.text
    assert forked.journal() == ["began"]


def test_each_thread_and_task_gets_the_answer_to_its_own_question(rig):
    host = rig.start(body=BODY)
    code = """
from concurrent.futures import ThreadPoolExecutor
call = self.current_call()
value = list(ThreadPoolExecutor(8).map(lambda word: self.ask(word, call) is True, (["yes"] * 14 + ["no"]) * 4))
"""
    assert run(rig, code, approve=agrees_to_yes) == {"result": ([True] * 14 + [False]) * 4}
    answers = host.call("cell", {"command": "gather"}, approve=agrees_to_yes)["result"]
    assert [answer is True for answer in answers] == [True, False, True]


def test_a_cell_cant_ask_until_a_person_gives_in(forked):
    forked.start(body=BODY)
    asked = []
    code = "value = [self.ask(f'Please? ({number})') for number in range(200)][-1]"

    for total in (5, 10):
        result = run(forked, code, approve=lambda approval: asked.append(approval) or False)
        assert (len(asked), "refused 5 times" in result["result"]) == (total, True)


def test_a_call_that_has_ended_or_forked_asks_nobody(rig):
    rig.start(body=BODY)
    asked = []
    run(rig, "self.earlier = self.current_call()", approve=asked.append)
    assert "until the command returns" in run(rig, "self.ask('yes', self.earlier)", approve=asked.append)["error"]

    code = """
if not (child := os.fork()):
    try: self.ask("yes")
    except Exception as error: note("fork" in str(error))
    os._exit(0)
os.waitpid(child, 0)
"""
    assert run(rig, code, approve=asked.append) == {"result": None}
    assert (asked, rig.journal()) == ([], ["True"])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("threading.Thread(target=self.ask, args=('yes', self.current_call())).start(); stop_waiting()", None),
        ("interrupted()", None),
        ("interrupted(); value = self.ask('no') is True", False),
    ],
)
def test_an_answer_that_nobody_waits_for_is_taken_for_no_other(forked, code, expected):
    helpers = """
def stop_waiting(*_):
    wait_for("asked")
    note("stopped")

def interrupted():
    signal.signal(signal.SIGUSR1, lambda *_: 1 / 0)
    main = threading.get_ident()
    threading.Thread(target=lambda: (wait_for("asked"), signal.pthread_kill(main, signal.SIGUSR1))).start()
    try: self.ask("yes")
    except ZeroDivisionError: note("stopped")
"""

    def slow(approval):
        forked.open("asked")
        wait_until(lambda: "stopped" in forked.journal())
        return agrees_to_yes(approval)

    forked.start(body=BODY)
    worker = forked.who()
    assert run(forked, helpers + code, approve=slow) == {"result": expected}
    assert forked.who() == worker


def test_an_approver_runs_off_the_event_loop_and_may_use_the_host(forked):
    host, threads = forked.start("cell", "other", body=BODY), []

    def approve(approval):
        threads.append(threading.current_thread())
        with ThreadPoolExecutor(1) as another_thread:
            return another_thread.submit(forked.call, "echo", "other", value=True).result(20)["result"]

    async def ask_often():
        return [await host.acall("cell", ASK, approve=approve) for _ in range(10)]

    assert asyncio.run(ask_often()) == [{"result": forked.who()}] * 10
    assert {thread.name for thread in threads} == {"cellhost-pool"}


@pytest.mark.parametrize(
    ("ending", "error"), [("cancel", "was cancelled"), ("timeout", "question was still open"), ("close", "host closed")]
)
def test_an_open_question_holds_up_neither_the_end_of_its_call_nor_the_next(rig, person, ending, error):
    host, cancellation = (
        rig.start(body=BODY, max_workers=1, **{"timeout": 2} if ending == "timeout" else {}),
        Cancellation(),
    )
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(asyncio.run, host.acall("cell", ASK, approve=person, cancellation=cancellation))
        assert person.asked.wait(20)
        {"cancel": cancellation.cancel, "timeout": lambda: None, "close": host.close}[ending]()
        assert error in call.result(20)["error"]
    rig.wait_for_end("asking")
    assert ending == "close" or rig.call("echo", value=1) == {"result": 1}
    assert rig.journal() == ["began"]


def test_a_late_yes_reaches_no_other_worker(forked, person):
    forked.start(body=BODY)
    first = forked.begin("ask", options={"approve": person, "cancellation": (cancellation := Cancellation())})
    assert person.asked.wait(20)
    cancellation.cancel()
    worker = forked.who()
    person.may_answer.set()

    assert first.result(20)["cancelled"]
    assert (forked.who(), forked.journal()) == (worker, ["began"])


def test_a_worker_that_dies_before_its_answer_has_crashed_and_is_not_run_again(rig):
    def once_it_has_died(approval):
        rig.open("die")
        rig.wait_for_end("asking")
        return True

    rig.start(body=BODY)
    code = "threading.Thread(target=lambda: (wait_for('die'), os._exit(3))).start(); self._cmd_ask()"
    result = run(rig, code, approve=once_it_has_died)
    assert (result["error_type"], result["error"]) == ("crashed", "The cell's worker exited with status 3.")
    assert rig.journal() == ["began"]


def test_a_worker_on_another_machine_is_told_that_it_cannot_ask(forked):
    host = forked.start(body=BODY)
    cell = host.cells()["cell"]
    node = NodeWorker(cell.source, cell.policy, None)
    try:
        node.describe()
        call = Call(host=host, tool="cell", command="run", arguments={"code": "value = self.ask('yes')"})
        assert "passes no requests on" in node.call(NodeWorker.request("Cell", call))["result"]
    finally:
        node.stop()
