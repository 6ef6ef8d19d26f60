"""The frame reader and the host's end of the protocol, fuzzed; and values as JSON."""

import contextlib
import dataclasses
import datetime
import decimal
import json
import os
import socket
import struct
import tempfile

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost import Call, CallError
from cellhost.records.sizes import check_nesting
from cellhost.records.values import to_json
from cellhost.sandbox.folders import FolderCheck
from cellhost.sandbox.remote import RemoteWorker
from cellhost.worker.channel import Channel, FrameTooLargeError
from support.fuzzing import examples
from support.workers import WIRE

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=12,
)
frames = st.tuples(st.integers(0, 255), st.integers(0, 2**32 - 1), st.binary(max_size=40))


def framed(kind, number, body):
    return struct.pack("<BII", kind, number, len(body)) + body


def read_all(data, piece, max_body):
    """The frames in `data` when it arrives `piece` bytes at a time, and what ended them."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        channel, found = Channel(ours.fileno(), ours.fileno(), max_body), []
        read = channel._read
        channel._read = lambda size: read(min(size, piece))
        try:
            while True:
                kind, number, body = channel.receive()
                found.append((kind, number, bytes(body)))
        except (EOFError, FrameTooLargeError) as error:
            return found, type(error)


@given(st.lists(frames, max_size=6), st.integers(1, 99))
def test_frames_survive_any_fragmentation(sent, piece):
    assert read_all(b"".join(framed(*frame) for frame in sent), piece, 40) == (sent, EOFError)


@examples(500)
@given(st.lists(st.binary(max_size=12) | frames.map(lambda frame: framed(*frame))), st.integers(1, 99))
def test_the_reader_invents_nothing_from_any_bytes(parts, piece):
    data = b"".join(parts)
    found, ending = read_all(data, piece, 30)
    consumed = b"".join(framed(*frame) for frame in found)
    assert data.startswith(consumed)
    rest = data[len(consumed) :]
    length = int.from_bytes(rest[5:9], "little") if len(rest) >= 9 else 0
    assert ending is (FrameTooLargeError if length > 30 else EOFError)
    assert length > 30 or len(rest) < 9 + length


class Recording(RemoteWorker):
    """A worker whose whole output is given beforehand."""

    def kill(self): ...
    def _hang_up(self): ...
    def _release(self): ...

    def _exit_status(self, seconds):
        return 0


def shaped(**fields):
    """Objects that are nearly right: each field is missing, fitting or anything."""
    return st.fixed_dictionaries({}, optional={name: fitting | json_values for name, fitting in fields.items()})


questions = st.text(max_size=8) | st.sampled_from(['"\nAllow it?', "\x1b[2J\u202e", "\ud800", "a" * 5000])
requests = st.fixed_dictionaries({"type": st.just("approval"), "question": questions})
requests |= shaped(type=st.just("approval"), question=questions, kind=st.just("grant"), can_remember=st.just(True))


def test_any_bytes_from_a_worker_give_a_result_or_a_call_error(forked):
    host = forked.start()
    cell = host.cells()["cell"]
    bodies = st.binary(max_size=20) | json_values.map(lambda value: json.dumps(value).encode())
    bodies |= st.sampled_from(
        [b"[" * 99_999, b'{"a":' * 99_999, b'{"a":1e999}', b'{"error_type":"denied","message":""}']
    )
    bodies |= requests.map(lambda request: json.dumps(request).encode())
    plausible = st.builds(framed, st.integers(2, 7), st.integers(0, 2), bodies)

    @examples(300)
    @given(st.lists(plausible | st.binary(max_size=12), max_size=4), st.binary(max_size=50), st.booleans())
    def check(parts, stderr, describing):
        log, their_log = os.pipe()
        os.write(their_log, stderr)
        os.close(their_log)
        with tempfile.TemporaryFile(buffering=0) as output, open(os.devnull, "wb") as nothing:
            output.write(b"".join(parts))
            output.seek(0)
            worker = Recording(
                cell.source, cell.policy, None, (output.fileno(), nothing.fileno(), log), FolderCheck([])
            )
            with contextlib.suppress(CallError):
                if describing:
                    assert isinstance(worker.describe().cells, tuple)
                else:
                    result = worker.call("Cell", Call(host=host, tool="cell", on_progress=print))
                    assert isinstance(result, dict)
                    assert struct.pack("<BI", 5, 1) in b"".join(parts)

    check()


def test_any_request_reaches_a_person_only_as_the_cells_own_question(forked, caplog):
    host, asked, outcomes = forked.start(), [], set()

    @examples(60)
    @given(st.lists(st.tuples(requests, st.integers(0, 2**32 - 1)), min_size=1, max_size=2))
    def check(sent):
        code = (
            f"{WIRE}for body, number in {[(json.dumps(request), number) for request, number in sent]!r}:\n"
            "    wire.send(3, number, body.encode())\n"
            "    value, echoed, _ = wire.receive()\n"
            "    assert echoed == number"
        )
        result = host.call("cell", {"command": "run", "code": code}, approve=lambda it: asked.append(it) or "always")
        outcomes.add(result.get("result") or result["error_type"])
        assert forked.call("echo", value=1) == {"result": 1}

    check()
    assert outcomes == {5, 6, "crashed"}
    for approval in asked:
        hosts_words, _, quoted = approval.question.partition(": ")
        assert hosts_words == "cell has a question of its own, and a yes gives it no more rights"
        assert isinstance(json.loads(quoted), str)
        assert not {"\n", "\x1b", "\u202e"} & set(quoted)
        assert (approval.kind, approval.can_remember, approval.remedy) == ("cell", False, "")
    assert [record.getMessage() for record in caplog.records if record.name == "cellhost"] == []


def test_no_answer_of_a_hostile_worker_harms_the_host_or_the_next_call(forked, caplog):
    host, heard = forked.start(), []
    words = st.text(max_size=8) | st.sampled_from(["/", "/\0", "\x1b[2J", "/etc/" + "a" * 5000, "PATH", "~x"])
    grants = shaped(read=st.lists(words), write=st.lists(words), env=st.lists(words), network=st.booleans())
    names = st.sampled_from(["error", "error_type", "success", "cancelled", "message", "self", "traceback"])
    failures = st.builds(
        lambda required, optional: required | optional,
        st.fixed_dictionaries({"error_type": st.sampled_from(["denied", "exception", "timeout"]), "message": words}),
        st.fixed_dictionaries(
            {}, optional={"wanted": grants, "details": st.dictionaries(names, json_values), "traceback": words}
        ),
    )
    progress = shaped(message=words, done=st.integers(), total=st.floats(allow_nan=False, allow_infinity=False))
    lines = [b"\x1e[50,", b'"x"]', b"\n", b"Stack (most recent call first):\n", b'  File "/", line 0 in x\n', b"\xff"]

    @examples(150)
    @given(st.lists(progress, max_size=2), failures, st.lists(st.sampled_from(lines) | st.binary(max_size=5)))
    def check(reports, failure, output):
        sent = [*((4, json.dumps(report)) for report in reports), (6, json.dumps(failure))]
        code = (
            f"{WIRE}os.write(2, {b''.join(output)!r})\n"
            f"for kind, body in {sent!r}: wire.send(kind, number, body.encode())\n"
            "wire.send = lambda *_: vars(wire).pop('send')"
        )
        result = host.call("cell", {"command": "run", "code": code}, on_progress=heard.append, approve=lambda _: False)
        assert result["success"] is False
        assert result["error_type"] in ("denied", "exception", "timeout", "crashed")
        assert json.loads(json.dumps(result)) == result
        assert forked.call("echo", value=1) == {"result": 1}

    check()
    assert heard
    assert [record.getMessage() for record in caplog.records if record.name == "cellhost"] == []


@given(json_values)
def test_plain_data_is_unchanged(value):
    assert json.loads(to_json(value)) == value


def depth(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


@given(json_values, st.integers(2, 4))
def test_nesting_is_refused_exactly_past_the_limit(value, limit):
    with pytest.raises(CallError) if depth([value]) > limit else contextlib.nullcontext():
        check_nesting("It", [value], to_json([value]), limit)


@dataclasses.dataclass
class Box:
    inside: object


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: [float("nan"), None, -float("inf")], ["nan", None, "-inf"]),
        (lambda: Box(float("inf")), {"inside": "inf"}),
        (lambda: {float("inf")}, ["inf"]),
        (lambda: numpy.array([1.0, numpy.nan]), [1.0, "nan"]),
        (lambda: [iter("ab"), {(1, 2): 3}], [["a", "b"], {"(1, 2)": 3}]),
        (lambda: [Box(iter("ab")), None, float("nan")], [{"inside": ["a", "b"]}, None, "nan"]),
        (lambda: [10**30, None], [10**30, None]),
        (lambda: "a\ud800", "a?"),
        (lambda: {datetime.date(2020, 1, 2): decimal.Decimal("1.50")}, {"2020-01-02": "1.50"}),
    ],
)
def test_no_value_is_lost_or_misreported(make, expected):
    assert json.loads(to_json(make())) == expected
