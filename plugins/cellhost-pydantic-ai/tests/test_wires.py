"""Each provider's wire, through its own SDK."""

import io
import json
from dataclasses import dataclass

import PIL.Image
import pytest
from providers.base import Fail, Say

from cellhost import File, Image
from cellhost.agent import ReasoningDelta, TextDelta
from cellhost.models import Usage

ADD = ("add", {"a": 1, "b": 2})
PDF = b"%PDF-1.7 a report"


@dataclass
class City:
    name: str
    people: int


def picture(size=(8, 8), format="PNG"):
    PIL.Image.new("RGB", size, "red").save(file := io.BytesIO(), format)
    return file.getvalue()


def test_a_model_thinks_calls_tools_and_gets_its_signature_back(loop, provider, stream):
    provider.add(Say("Let me add.", [ADD, ("add", {"a": 3, "b": 4})], "Two sums are needed."), "They are 3 and 7.")
    *events, result = loop(provider.name, stream=stream).stream("Add.")

    assert (result.text, result.stop_reason) == ("They are 3 and 7.", "done")
    assert provider.results == [{"sum": 3}, {"sum": 7}]
    thoughts = [event.text for event in events if isinstance(event, ReasoningDelta)]
    assert ("".join(thoughts), len(thoughts) > 1) == ("Two sums are needed.", stream)
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Let me add.They are 3 and 7."
    assert provider.signed_replies == 1
    assert "Be brief." in json.dumps(provider.requests[0])
    assert result.usage == Usage(200, 40, 120, 0 if provider.name.startswith("bedrock") else 14)


def test_blank_text_is_not_sent_back(loop, provider, stream, request):
    provider.add(Say("\n\n", [ADD], "A sum."), " ", "Yes.")
    agent = loop(provider.name, stream=stream)
    assert agent.run("Add.", session_id=request.node.name).stop_reason == "done"
    assert agent.run("Sure?", session_id=request.node.name).text == "Yes."
    assert (len(provider.requests), provider.signed_replies) == (3, 1)


def test_signatures_outlive_the_loop_in_a_stored_conversation(loop, provider, request):
    provider.add(Say("", [ADD], "A sum."), Say("It is 3.", thinking="Done."), "Yes.")
    loop(provider.name).run("Add.", session_id=request.node.name)
    assert loop(provider.name).run("Sure?", session_id=request.node.name).text == "Yes."
    assert provider.signed_replies == 2


@pytest.mark.parametrize(("name", "marker"), [("anthropic", "cache_control"), ("bedrock", "cachePoint")])
def test_prompts_are_cached_unless_that_is_turned_off(loop, servers, name, marker):
    provider = servers[name]
    provider.add("One.", "Two.")
    loop(provider.name).run("Hi")
    loop(provider.name, {"cache": False}).run("Hi")
    assert [marker in json.dumps(request) for request in provider.requests] == [True, False]


def test_images_and_pdfs_in_prompts_and_results_reach_the_model(host, loop, provider, stream):
    workspace = host.settings.workspace_dir
    (workspace / "chart.png").write_bytes(chart := picture((9, 9)))
    (workspace / "report.pdf").write_bytes(PDF)
    (workspace / "letter.pdf").write_bytes(letter := PDF + b" and a letter")
    provider.add(Say(calls=[("show", {"path": "chart.png"}), ("show", {"path": "report.pdf"})]), "Seen.")
    prompt = [{"type": "text", "text": "Compare."}, Image(picture()), File(workspace / "letter.pdf")]

    assert loop(provider.name, stream=stream).run(prompt).text == "Seen."
    assert sorted(provider.media) == sorted([picture(), letter, chart, PDF])


def test_media_is_held_to_the_provider_s_limits(host, loop, anthropic, gemini):
    (host.settings.workspace_dir / "wide.png").write_bytes(picture((9000, 10)))
    anthropic.add(Say(calls=[("show", {"path": "wide.png"})]), "Seen.")
    loop(anthropic.name).run("Look.")
    assert anthropic.media == []
    assert "limit of 8000 pixels" in json.dumps(anthropic.requests[-1])

    gemini.add("Seen.")
    loop(gemini.name).run([{"type": "text", "text": "Look."}, Image(gif := picture(format="GIF"))])
    assert gif not in gemini.media


def test_a_typed_answer_is_checked_and_asked_for_again(loop, provider, stream):
    def answer(people):
        return lambda: Say(calls=[(provider.tool_names[-1], {"name": "Oslo", "people": people})], thinking="Hm.")

    provider.add(answer("many"), answer(700_000))
    assert loop(provider.name, stream=stream).run("Which city?", output=City).output == City("Oslo", 700_000)
    assert "people" in json.dumps(provider.results)


@pytest.mark.parametrize(("ending", "reason"), [("length", "length"), ("filtered", "content_filter")])
@pytest.mark.parametrize("text", ["Once upon", ""])
def test_an_early_ending_is_told_and_the_conversation_goes_on(loop, provider, stream, request, ending, reason, text):
    provider.add(Say(text, stop=getattr(provider, ending)), "Next.")
    agent = loop(provider.name, stream=stream)
    result = agent.run("Go", session_id=request.node.name)
    assert (result.text, result.stop_reason) == (text, reason)
    assert agent.run("Go on", session_id=request.node.name).text == "Next."


@pytest.mark.parametrize(
    ("name", "stop"), [("gemini", "MALFORMED_FUNCTION_CALL"), ("gemini", "OTHER"), ("bedrock", "malformed_tool_use")]
)
def test_a_failed_reply_is_asked_for_again(loop, servers, stream, name, stop):
    servers[name].add(Say(stop=stop), "Second try.")
    assert loop(servers[name].name, stream=stream).run("Go").text == "Second try."


def test_a_stream_that_ends_early_is_no_answer(loop, provider):
    provider.add(Say("The password is", cut=True), "Second try.")
    assert loop(provider.name, stream=True).run("Go").text == "Second try."


def test_a_call_that_was_cut_off_does_not_run(loop, anthropic):
    anthropic.add(Say(calls=[("add", {"a": 1, "b": 20000})], thinking="A sum.", stop="max_tokens"), "Sorry.")
    assert loop(anthropic.name, stream=True).run("Add.").text == "Sorry."
    assert "nothing ran" in anthropic.results[0]["error"].lower()


@pytest.mark.parametrize("in_stream", [False, True], ids=["refused", "in the stream"])
def test_an_overflow_shrinks_the_history(loop, provider, request, in_stream):
    agent = loop(provider.name, stream=in_stream)
    for number in range(4):
        provider.add("Noted.")
        agent.run(f"Part {number}: " + "words " * 2000, session_id=request.node.name)
    provider.add(Fail(400, provider.overflow, in_stream), *["Fine."] * 4)

    assert agent.run("And?", session_id=request.node.name).text == "Fine."
    assert len(json.dumps(provider.requests[-1])) < len(json.dumps(provider.requests[4])) * 0.8


def test_a_history_with_calls_goes_on_without_tools(loop, provider, request):
    provider.add(Say(calls=[ADD]), "It is 3.", "Still 3.")
    agent = loop(provider.name, {"tool_choice": "auto"})
    agent.run("Add.", session_id=request.node.name)
    assert agent.run("Sure?", session_id=request.node.name, tools=[]).text == "Still 3."


def test_the_built_in_tools_are_taken(loop, provider):
    provider.add("Hello.")
    assert loop(provider.name, tools=None, system_prompt=None).run("Hi").text == "Hello."
    assert "file" in provider.tool_names


@pytest.mark.parametrize("name", ["gemini", "bedrock"])
def test_an_image_that_cannot_be_fetched_does_not_end_the_conversation(loop, servers, name):
    servers[name].add("I can't see it.")
    image = {"type": "image_url", "image_url": {"url": f"{servers[name].url}/gone"}}
    result = loop(servers[name].name).run([{"type": "text", "text": "Look."}, image])
    assert result.text == "I can't see it."
    assert "notes in place of media" in result.notices[0]
