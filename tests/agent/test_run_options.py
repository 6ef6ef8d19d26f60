"""Typed answers, and what a run can override."""

import asyncio
import dataclasses
import datetime
import enum
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import msgspec
import pydantic
import pytest

from cellhost import CellhostError
from cellhost.agent import ModelError
from cellhost.testing.model import Refusal, tool_call
from support.models import calls, says, sent, sent_text, tool_names

COUNT = tool_call("notes", command="count")


@dataclasses.dataclass
class Order:
    number: int
    due: datetime.date | None = None


class Invoice(pydantic.BaseModel):
    orders: list[Order]
    code: Annotated[str, pydantic.Field(pattern="^[A-Z]+$")]


class Size(enum.Enum):
    SMALL = "small"


def answers(**arguments):
    return tool_call("final_answer", arguments)


@pytest.mark.parametrize(
    ("output", "line", "expected"),
    [
        (Order, answers(number="7", due="2027-01-02"), Order(7, datetime.date(2027, 1, 2))),
        (Invoice, answers(orders=[{"number": 1}], code="A"), Invoice(orders=[Order(1)], code="A")),
        (list[Order], answers(answer=[{"number": 1}]), [Order(1)]),
        (Order | None, answers(answer=None), None),
        (Size, answers(answer="small"), Size.SMALL),
        (dict[str, int], answers(answer={"a": 1}), {"a": 1}),
        (Order, '```json\n{"number": 7}\n```', Order(7)),
        (Literal["yes", "no"], '"yes"', "yes"),
        (int, "7", 7),
        (str, "Just words.", "Just words."),
    ],
)
@pytest.mark.parametrize("strict", [False, True])
def test_an_answer_arrives_as_a_real_value(loop, model, api, output, line, expected, strict):
    model.add(COUNT, line)
    result = loop(tools=["notes"], strict=strict).run("Go", output=output)
    assert (result.output, result.stop_reason, len(result.calls)) == (expected, "done", 1)
    assert tool_names(model.requests[0]) == ["notes", "final_answer"]
    assert msgspec.json.decode(msgspec.json.encode(result))["text"] == result.text


def test_the_model_is_told_what_was_wrong(loop, model, api, streamed):
    right = calls(answers(orders=[], code="AB"), reasoning="Now I have it.")
    model.add("Here it is, in words.", answers(orders=[], code="ab"), right, "You are welcome.")
    agent = loop()
    assert agent.run("Go", output=Invoice, session_id="s").output.code == "AB"
    assert "by calling `final_answer`" in sent(model.requests[1])[-1]["content"]
    assert "code: String should match pattern" in model.results[0]["error"]
    assert agent.run("Thanks", session_id="s").output is None
    assert '\\"code\\":\\"AB\\"' in sent_text(model.requests[-1]).replace(", ", ",").replace(": ", ":")


@pytest.mark.parametrize("wrong", ["Words.", answers(numbr=7), tool_call("final_answer", '{"num')])
def test_retries_are_bounded_and_leave_a_usable_history(loop, model, api, wrong):
    model.add(wrong, COUNT, wrong, wrong, "Fine.")
    result = loop().run("Go", output=Order, session_id="s")
    assert (result.stop_reason, result.output, result.steps) == ("invalid_output", None, 4)
    assert loop().run("Well?", session_id="s").text == "Fine."


def test_an_answer_that_comes_with_other_calls_is_not_taken(loop, model):
    model.add([answers(number=1), COUNT], answers(number=0))
    assert asyncio.run(loop().arun("Go", output=Order)).output == Order(0)
    assert ("alone" in model.results[0]["error"], model.results[1]) == (True, {"count": 0})


def test_a_reply_that_is_cut_off_is_no_answer(loop, model):
    model.add(says("12", finish_reason="length"))
    result = loop().run("Go", output=int)
    assert (result.stop_reason, result.output) == ("length", None)


def test_the_answer_s_tool_counts_toward_the_limit(loop, model):
    model.add(answers(answer=1))
    loop(max_tools=5).run("Go", output=int)
    assert len(tool_names(model.requests[0])) == 5


def test_a_type_that_no_command_could_take_is_refused(loop):
    with pytest.raises(CellhostError, match="`output` must be a type"):
        loop().run("Go", output=ThreadPoolExecutor)


def test_a_run_s_options_hold_for_that_run_alone(loop, model, notes):
    notes.settings("require_approval: [notes]")
    model.add(COUNT, COUNT, "Plain.")
    agent = loop(system_prompt="Usual.", tools=["memory"], approve=lambda approval: False)
    options = {"model": "other", "api": "responses", "system_prompt": "Own.", "tools": ["notes"], "max_steps": 1}
    own = agent.run("Go", approve=lambda approval: True, request_options={"temperature": 0}, **options)
    usual = agent.run("Go")
    assert (own.stop_reason, own.calls[0].result) == ("max_steps", {"count": 0})
    assert (usual.stop_reason, usual.calls[0].result["error_type"]) == ("done", "denied")
    seen = [
        (item["model"], sent(item)[0]["content"], tool_names(item), "temperature" in item) for item in model.requests
    ]
    assert seen[:2] == [("other", "Own.", ["notes"], True), ("scripted", "Usual.", ["memory"], False)]


def test_a_sub_agent_has_the_run_s_options_and_cannot_widen_them(loop, model, notes):
    notes.settings("sandbox: {whitelist: [boss]}")
    body = """
        def _cmd_go(self):
            call = self.current_call()
            call.agent().run("The model's words", tools=["notes", "memory"])
            return call.parent.user_text()
    """
    notes.cell("boss", body)
    model.add("Hello.", tool_call("boss"), "Inner.", "Outer.")
    agent = loop(system_prompt="The program's.")
    agent.run("First words", session_id="s")
    result = agent.run("Later words", session_id="s", model="other", tools=["boss", "notes"])
    assert (model.requests[2]["model"], tool_names(model.requests[2])) == ("other", ["notes"])
    assert result.calls[0].result == {"result": "The program's.\nFirst words\nLater words"}


def test_a_failed_run_tells_what_it_had_spent(loop, model, api):
    model.add(COUNT, COUNT, Refusal(500))
    with pytest.raises(ModelError) as caught:
        loop().run("Go")
    assert caught.value.usage.total_tokens == 30


@pytest.mark.parametrize(("tools", "fault"), [(["ntoes", "file"], "Did you mean 'notes'"), (["zzz"], "no such tool")])
def test_an_allow_list_that_names_no_tool_fails_closed(loop, model, tools, fault):
    with pytest.raises(CellhostError, match=fault):
        loop(tools=tools).run("Go")
    with pytest.raises(CellhostError, match=fault):
        loop().run("Go", tools=tools)
    assert model.requests == []


def test_an_allow_list_may_name_a_tool_that_the_model_is_to_write(loop, model):
    model.add("Later.")
    assert "'zzz'" in loop(tools=["file", "zzz"]).run("Go").notices[0]
