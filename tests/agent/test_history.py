"""History that is given, history that outgrows a request, and history that a crash leaves."""

import copy
import json
import os
import pickle
import re
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost import Cancellation, CellhostError
from cellhost.agent import HistorySummarized, ModelError
from cellhost.agent.history import History, Step
from cellhost.agent.summaries import transcript
from cellhost.models import Message
from cellhost.testing.model import Chunks, Refusal, tool_call
from support.models import calls, image_block, picture, sent, sent_text

COUNT = tool_call("notes", command="count")


def is_summary_request(request):
    return sent(request)[0]["content"].startswith("Summarise")


def summarising(line):
    """A model that sums up by listing the order numbers that it is shown, and otherwise gives this line."""

    def answer(request):
        if is_summary_request(request):
            return " ".join(dict.fromkeys(re.findall(r"order \d+", sent_text(request)))) or "Nothing."
        return line(request) if callable(line) else line

    return answer


def test_what_is_dropped_is_summarised_once_and_the_store_stays_whole(loop, model, api):
    model.add(*[summarising("Noted. " * 30)] * 100)
    events = []
    for number in range(30):
        events += loop(max_history_tokens=1000, tools=["notes"]).stream(f"Keep order {number}", session_id="s")
    summaries = [event for event in events if isinstance(event, HistorySummarized)]
    histories = [sent(request)[1:] for request in model.requests if not is_summary_request(request)]
    assert re.findall(r"order (\d+)", json.dumps(histories[-1])) == [str(number) for number in range(30)]
    assert 2 < len(summaries) == len(model.requests) - 30 < 8
    assert sum(new[: len(old)] != old for old, new in pairwise(histories)) == len(summaries)
    assert len(histories[-1]) - 2 + sum(event.messages for event in summaries) == 59
    assert events[-1].messages == loop().conversations.messages("s")
    assert len(events[-1].messages) == 60


def test_a_conversation_that_moves_to_a_small_model_is_summarised_in_a_few_requests(loop, model):
    model.add(*[summarising("Noted. " * 100)] * 60)
    messages = []
    for number in range(40):
        messages += [{"role": "user", "content": f"Keep order {number}"}, {"role": "assistant", "content": "x" * 700}]
    loop(max_history_tokens=1000).run("Which?", messages=messages)
    assert len(set(re.findall(r"order \d+", sent_text(model.requests[-1])))) == 40
    assert 3 < len(model.requests) < 11


def test_one_long_turn_keeps_its_prompt(loop, model):
    lines = iter([*[tool_call("notes", text="x" * 500)] * 8, "Done.", "Yes."])
    model.add(*[summarising(lambda request: next(lines))] * 20)
    agent = loop(max_history_tokens=1000)
    assert agent.run("The task", session_id="s").steps == 9
    agent.run("Sure?", session_id="s")
    assert all("The task" in sent_text(request) for request in model.requests if not is_summary_request(request))
    assert len(model.results) < 3


def test_excerpts_stand_in_for_a_summary_that_the_model_does_not_give(loop, model):
    model.add("x" * 3000, Refusal(400), "Fine.")
    agent = loop(max_history_tokens=1000)
    agent.run("Keep order 4711", session_id="s")
    event, *_ = agent.stream("Which?", session_id="s")
    assert (event.by_model, "order 4711" in sent_text(model.requests[-1])) == (False, True)


OVERFLOWS = [
    Refusal(400, "Too long", "context_length_exceeded"),
    Refusal(400, "This model's maximum context length is 9 tokens."),
    Refusal(400, "prompt is too long: 210000 tokens > 200000 maximum"),
    Refusal(400, "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576)."),
    Refusal(400, "Input is too long for requested model."),
    Refusal(413),
    Chunks([{"error": {"message": "Your input exceeds the context window of this model."}}]),
]


@pytest.mark.parametrize("overflow", OVERFLOWS)
def test_a_request_that_the_model_finds_too_long_is_sent_again_shorter(loop, model, api, overflow):
    model.add("x" * 900, "y" * 300, overflow, "Summary of a.", "Short enough.")
    agent = loop(request_options={"stream": True})
    for prompt in "abc":
        result = agent.run(prompt, session_id="s")
    assert result.text == "Short enough."
    assert [word in sent_text(model.requests[-1]) for word in ("Summary of a.", "xxx", "yyy")] == [True, False, True]


def test_a_rate_limit_is_no_overflow_and_a_prompt_that_cannot_fit_is_an_error(loop, model):
    model.add("One.", Refusal(429, "Request too large for this minute"), OVERFLOWS[0], "Summary.", OVERFLOWS[0], "Two.")
    agent = loop()
    agent.run("a", session_id="s")
    for reason in ("this minute", "Too long"):
        with pytest.raises(ModelError, match=reason):
            agent.run("b", session_id="s")
    assert agent.run("c", session_id="s").text == "Two."
    assert [item["content"] for item in sent(model.requests[-1])[1:]] == ["a", "One.", "c"]


def test_a_larger_budget_gets_back_what_a_smaller_one_had_summarised(loop, model):
    model.add("x" * 3000, "Summary.", "Small.", "Large.")
    loop().run("a", session_id="s")
    loop(max_history_tokens=1000).run("b", session_id="s")
    loop().run("c", session_id="s")
    assert ["xxx" in sent_text(request) for request in model.requests[2:]] == [False, True]


def test_a_prompt_over_the_budget_leaves_room_for_its_own_turn(loop, model):
    model.add(*[COUNT] * 6, "Done.")
    assert loop(max_history_tokens=1000).run("x" * 10_000).text == "Done."
    assert len(model.results) == 6


def test_results_that_together_overflow_the_model_are_cut(loop, model):
    def small(request):
        return OVERFLOWS[0] if len(sent_text(request)) > 30_000 else "Done."

    model.add([tool_call("echo", value="x", times=30_000)] * 10, *[small] * 5)
    agent = loop()
    assert agent.run("Go", session_id="s").text == "Done."
    assert ["is saved at" in result for result in model.results] == [True] * 10
    assert len(agent.conversations.messages("s")[2]["content"]) > 30_000


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 300)), max_size=30), st.integers(1, 500))
def test_shrinking_keeps_the_latest_steps_and_their_prompt(shapes, budget):
    history, steps = History(), []
    for is_prompt, size in [(True, 10), *shapes]:
        steps.append(Step([Message("user" if is_prompt else "assistant", "x" * size)], is_prompt))
        history.add(steps[-1])
        history.replace(history.oldest(budget), "")
        first, *rest = history.steps
        before = steps[: len(steps) - len(rest)]
        assert rest == steps[len(before) :]
        assert first is next(step for step in reversed(before) if step.is_prompt)
        assert len(rest) <= 1 or history.tokens <= budget


@given(st.lists(st.text(max_size=400), max_size=60), st.integers(400, 3000))
def test_a_transcript_fits_its_room_and_is_whole_if_it_can_be(texts, room):
    text = transcript("", [Step([Message("user", text)]) for text in texts], room)
    whole = "\n".join(f"User: {text}" for text in texts if text)
    assert len(text.encode()) <= room
    assert text == whole or len(whole.encode()) >= room - 1


def test_each_message_has_its_time(loop, model):
    model.add(COUNT, "None.")
    before, agent = time.time(), loop()
    agent.run("Count", session_id="s")
    times = [before, *(message.time for message in agent.conversations.history("s")), time.time()]
    assert (len(times), times) == (6, sorted(times))


def test_a_hundred_long_results_are_written_about_once(loop, model):
    def written():
        return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])

    model.add([tool_call("echo", value="x", times=30_000)] * 100, "Done.")
    agent, before = loop(), written()
    agent.run("Go", session_id="s")
    assert written() - before < 20_000_000


def test_a_program_can_keep_the_history_itself(loop, model, api):
    model.add(calls(tool_call("echo", value=image_block(picture())), reasoning="Hm."), "Seen.", "Again.", "More.")
    agent = loop()
    first = agent.run("Look", messages=[{"role": "system", "content": "Be brief."}])
    assert [item["role"] for item in first.messages] == ["system", "user", "assistant", "tool", "user", "assistant"]
    assert b"Be brief" not in msgspec.json.encode(first)
    second = agent.run("Once more", messages=json.loads(json.dumps(first.messages)))
    assert second.messages == [
        *first.messages,
        {"role": "user", "content": "Once more"},
        {"role": "assistant", "content": "Again."},
    ]
    assert (model.images, sent(model.requests[-1])[0]["content"].count("Be brief.")) == ([picture()], 1)
    assert agent.run(messages=[*second.messages, {"role": "user", "content": "And?"}]).text == "More."
    assert agent.conversations.recent() == []


def test_a_stored_run_s_messages_are_the_conversation_up_to_its_end(loop, model):
    model.add("One.", "Two.", "Three.")
    agent = loop()
    _, second, _ = (agent.run(prompt, session_id="s") for prompt in "abc")
    stored = agent.conversations.messages("s")
    agent.conversations.delete("s")
    assert second.messages == copy.copy(second).messages == pickle.loads(pickle.dumps(second)).messages == stored[:4]


def test_a_given_history_is_not_summarised_again_at_each_run(loop, model):
    model.add(*[summarising("Noted. " * 30)] * 100)
    agent, messages = loop(max_history_tokens=1000), []
    for number in range(30):
        messages = agent.run(f"Keep order {number}", messages=messages).messages
    assert (len(messages), len(set(re.findall(r"order \d+", sent_text(model.requests[-1]))))) == (60, 30)
    assert 2 < len(model.requests) - 30 < 8


ASKS = {"role": "assistant", "tool_calls": [COUNT | {"id": "a"}]}


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"messages": ["Hello"]}, r"messages\[0\].*object"),
        ({"messages": [{"role": "human", "content": "a"}]}, "role must be"),
        ({"messages": [{"role": "tool", "tool_call_id": "a", "content": ""}]}, "answers no call"),
        ({"messages": [ASKS, {"role": "user", "content": "a"}]}, r"messages\[1\].*call a before it has no result"),
        ({"messages": [ASKS]}, "without a result for the call a"),
        ({"messages": [], "session_id": "s"}, "`session_id`.*or `messages`"),
    ],
)
def test_messages_that_no_provider_would_take_are_refused_by_their_place(loop, options, fault):
    with pytest.raises(CellhostError, match=fault):
        loop().run("Hello", **options)


def test_a_run_cancelled_while_an_approval_waits_says_so(loop, model, notes):
    async def never(approval):
        import asyncio

        cancellation.cancel()
        await asyncio.Event().wait()

    notes.settings("require_approval: [notes]")
    cancellation = Cancellation()
    model.add(COUNT)
    [call] = loop(approve=never).run("Count", cancellation=cancellation).calls
    assert (call.result["cancelled"], "didn't run" in call.result["error"]) == (True, True)


def test_a_process_that_dies_while_an_approval_waits_has_run_nothing(loop, model, notes):
    notes.settings("require_approval: [notes]")
    model.add(COUNT, "Resumed.")
    script = (
        "import os, sys, cellhost\n"
        "agent = cellhost.AgentLoop(cellhost.Host(sys.argv[1]), approve=lambda approval: os.kill(os.getpid(), 9))\n"
        "agent.run('Count', session_id='s')"
    )
    assert subprocess.run([sys.executable, "-c", script, notes.path], env=os.environ | model.env).returncode == -9
    loop().run("What happened?", session_id="s")
    assert "didn't run" in model.results[0]["error"]


def test_a_key_that_was_pasted_is_not_stored(loop, model):
    model.add(calls(tool_call("echo", value=model.api_key), reasoning=model.api_key), f"It is {model.api_key}.")
    agent = loop()
    agent.run(f"My key is {model.api_key}", session_id="s")
    stored = json.dumps([agent.conversations.messages("s"), agent.conversations.recent()[0].title])
    assert (stored.count("[redacted]"), model.api_key in stored) == (6, False)
