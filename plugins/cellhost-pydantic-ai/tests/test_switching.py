"""Fallback models, and conversations that move. Each server refuses a signature that another model made."""

import json

import pytest
from providers.base import Fail, Say
from pydantic_ai.models import infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.instrumented import InstrumentedModel

from cellhost.models import ModelError
from cellhost.testing.model import Reply, ScriptedModel, tool_call

OPUS = "anthropic:claude-opus-5-6"
DOWN = Fail(529, "Overloaded")


def adding(number):
    return Say(calls=[("add", {"a": number, "b": 0})], thinking=f"Private thought {number}.")


def test_a_conversation_moves_between_all_wires(loop, servers, stream, request):
    def ask(agent):
        return agent.run("Add.", session_id=request.node.name).text

    with ScriptedModel(as_openai=True) as openai:
        for number, name in enumerate(["responses", "anthropic", "chat", "gemini", "bedrock"] * 2):
            if server := servers.get(name):
                server.add(adding(number), "Done.")
                assert ask(loop(server.name, stream=stream)) == "Done."
            else:
                server, call = openai, tool_call("add", a=number, b=0) | {"id": f"functions.add:{number}"}
                thought = f"Private thought {number}." if name == "responses" else None
                openai.add(Reply({"role": "assistant", "tool_calls": [call]}, reasoning=thought), "Done.")
                assert ask(loop("scripted", api=name, client=openai.client(), stream=stream)) == "Done."
            sent = json.dumps(server.requests[-1])
            assert server.results == [{"sum": each} for each in range(number + 1)]
            seen = {each for each in range(number) if f"Private thought {each}." in sent}
            assert seen == ({number - 5} if number >= 5 and name != "chat" else set())
        assert openai.refused == []


def test_a_fallback_takes_over_in_mid_run_and_each_model_gets_only_its_own_thinking(loop, anthropic, gemini, stream):
    anthropic.add(adding(1), DOWN, adding(2), DOWN, DOWN, "Done.")
    gemini.add(adding(3))
    result = loop(anthropic.name, {"fallback_models": [OPUS, gemini.name]}, stream).run("Add.")

    assert (result.text, anthropic.results) == ("Done.", [{"sum": 1}, {"sum": 2}, {"sum": 3}])
    sonnet, opus, last = (
        json.dumps(each) for each in (anthropic.requests[-1], anthropic.requests[-2], *gemini.requests)
    )
    assert [[n for n in (1, 2, 3) if f"thought {n}" in sent] for sent in (sonnet, opus, last)] == [[1], [2], []]


@pytest.mark.parametrize("wrap", [lambda model: model, InstrumentedModel], ids=["plain", "wrapped"])
def test_a_program_s_own_fallback_model_is_used_and_left_as_it_was(loop, anthropic, wrap):
    first = infer_model(anthropic.name)
    chain = FallbackModel(first, OPUS)
    anthropic.add(adding(1), DOWN, "Done.")

    assert loop(client=wrap(chain), api="auto").run("Add.").text == "Done."
    assert "Private thought" not in json.dumps(anthropic.requests[-1])
    assert chain.models[0] is first


def test_when_every_model_fails_the_error_tells_of_each(loop, anthropic, gemini, stream):
    anthropic.add(DOWN)
    gemini.add(Fail(403, "Not in your region"))
    with pytest.raises(ModelError, match=r"anthropic:.* 529: Overloaded\. google:.* 403: Not in your region\.$"):
        loop(anthropic.name, {"fallback_models": [gemini.name]}, stream).run("Hi")


def test_an_overflow_in_one_of_the_models_is_known_as_one(loop, anthropic, gemini):
    anthropic.add(*[DOWN] * 5)
    gemini.add(*[Fail(400, gemini.overflow)] * 5)
    with pytest.raises(ModelError) as caught:
        loop(anthropic.name, {"fallback_models": [gemini.name]}).run("Hi")
    assert caught.value.code == "context_length_exceeded"


def test_a_run_can_name_another_provider(loop, anthropic, gemini):
    gemini.add("From Gemini.")
    assert loop(anthropic.name).run("Hi", model=gemini.name).text == "From Gemini."


def test_openai_s_responses_work_through_pydantic_ai_too(loop, monkeypatch, stream):
    with ScriptedModel(Reply({"tool_calls": [tool_call("add", a=1, b=2)]}, reasoning="A sum."), "3.") as openai:
        for name, value in openai.env.items():
            monkeypatch.setenv(name, value)
        assert loop("openai:gpt-6.2-sol", stream=stream).run("Add.").text == "3."
    assert (openai.results, openai.refused) == ([{"sum": 3}], [])
    assert "encrypted_content" in json.dumps(openai.requests[-1]["input"])
