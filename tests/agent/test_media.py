"""Images and files on their way to a model, and the files that a conversation saves."""

import base64
import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cellhost import Image
from cellhost.testing.model import Refusal, tool_call
from support.models import image_block, image_part, picture, sent_text

CHART = """
    def _cmd_draw(self):
        figure = Figure()
        figure.subplots().bar(["north", "south"], [3, 5])
        return {"chart": figure}
"""


def gives(value):
    return tool_call("echo", value=value)


def saved_path(text):
    return Path(re.search(r"is saved at ([^\]]+)\]", text)[1])


def read(agent, path, session_id):
    return agent.host.call("file", {"command": "read", "path": str(path)}, session_id=session_id)


def test_from_the_command_line_a_model_looks_at_the_chart_that_a_confined_cell_drew(notes, model):
    notes.cell("sales", CHART, "from matplotlib.figure import Figure")
    notes.settings("sandbox: {load_timeout: 100}")
    model.add(tool_call("sales"), "The south sold more.")
    finished = notes.cli("run", "--api", "responses", "Draw the sales", env=os.environ | model.env)
    assert (finished.returncode, finished.stdout) == (0, "The south sold more.\n")
    [image] = model.images
    assert Path(re.search(r"Saved (.*\.png)", finished.stderr)[1]).read_bytes() == image


def test_the_model_sees_each_image_of_each_result(loop, model, api, streamed):
    pictures = [picture(seed=seed) for seed in range(3)]
    first, second, third = map(image_block, pictures)
    model.add([gives({"pair": [first, second]}), gives("none"), gives(third)], "Seen.", "Still seen.")
    result = loop().run("Look", session_id="s")
    assert model.results[0] == {"value": {"pair": [{"attachment": n, "mimeType": "image/png"} for n in (1, 2)]}}
    assert result.calls[2].result == {"value": third}
    loop(api={"chat": "responses", "responses": "chat"}[api]).run("And now?", session_id="s")
    assert model.images == pictures


def test_a_pdf_is_sent_as_a_file(loop, model, api):
    blob = base64.b64encode(b"%PDF-1.4 /Type /Page").decode()
    model.add(
        gives({"type": "resource", "resource": {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": blob}}),
        "Read.",
    )
    loop().run("Look")
    assert f'"filename": "a.pdf", "file_data": "data:application/pdf;base64,{blob}"' in sent_text(model.requests[1])


def test_a_photo_takes_little_of_the_history(loop, model, api):
    photo = picture(300, 280)
    model.add("Noted.", "A photo.", "It is 4711.")
    agent = loop(max_history_tokens=2000)
    for prompt in ("My order is 4711", [{"type": "text", "text": "See"}, Image(photo)], "Which order?"):
        agent.run(prompt, session_id="s")
    assert (len(photo) > 250_000, model.images) == (True, [photo])
    assert "My order is 4711" in sent_text(model.requests[2])


def test_media_is_stored_once_and_goes_with_its_last_conversation(loop, model):
    def sizes():
        with closing(sqlite3.connect(agent.host.settings.state_dir / "conversations.db")) as connection:
            [(bodies,)] = connection.execute("SELECT coalesce(max(length(body)), 0) FROM messages")
            return [size for (size,) in connection.execute("SELECT length(data) FROM media")], bodies < 1000

    agent, photo = loop(), picture(100, 100)
    prompt = [{"type": "text", "text": "See", "cache_control": {"type": "ephemeral"}}, image_part(photo)]
    prompt[1]["image_url"]["detail"] = "low"
    for session_id in "aab":
        model.add("Seen.")
        agent.run(prompt, session_id=session_id)
    assert sizes() == ([len(photo)], True)
    agent.conversations.delete("a")
    assert agent.conversations.messages("b")[0] == {"role": "user", "content": prompt}
    agent.conversations.delete("b")
    assert sizes() == ([], True)


@pytest.mark.parametrize(
    "refusal",
    [Refusal(400, "unknown variant `image_url`"), Refusal(500, "image input is not supported"), Refusal(400, "No.")],
)
def test_a_model_that_refuses_images_gets_a_note_with_a_path(loop, model, api, refusal):
    def blind(request):
        return refusal if model.images else "I can't see it."

    model.add(gives(block := image_block(picture())), *[blind] * 3)
    result = loop().run("Look")
    assert saved_path(model.results[0]).read_bytes() == picture()
    assert block["data"] not in json.dumps(model.requests[-1]["input" if api == "responses" else "messages"][3:][-1])
    assert (result.text, refusal.message in result.notices[0]) == ("I can't see it.", True)


def test_a_stored_image_that_the_server_refuses_hides_no_later_one(loop, model):
    def picky(request):
        return Refusal(400, "Could not process image") if damaged in model.images else "Fine."

    damaged, good = picture()[:100], picture(seed=1)
    model.add(*[picky] * 4)
    for data in (damaged, good):
        loop().run([image_part(data)], session_id="s")
    assert model.images == [good]


@pytest.mark.parametrize(
    ("options", "block", "reason"),
    [
        ({"media": False}, image_block(picture()), "`model.media` is off"),
        ({}, image_block(picture(17_000, 1)), "at 17000 x 1 it is over the model's limit of 16000 pixels"),
        ({}, image_block(b"<svg/>", "image/svg+xml"), "takes no file of that type"),
    ],
    ids=["off", "wide", "svg"],
)
def test_media_past_the_model_s_limits_is_saved_and_named(loop, model, api, options, block, reason):
    model.add(gives(block), "So be it.")
    result = loop(**options).run("Look")
    assert (reason in model.results[0], model.images) == (True, [])
    assert saved_path(model.results[0]).read_bytes() == base64.b64decode(block["data"])
    assert [reason in notice for notice in result.notices] == [True] * (not options)


def test_a_prompt_s_image_over_the_size_limit_is_named(loop, model):
    model.add("So be it.")
    result = loop().run([image_part(picture() + bytes(21_000_000))])
    assert ("over the model's limit of 20 MB" in result.notices[0], model.images) == (True, [])


def test_a_block_that_is_not_base64_is_named_and_left_out(loop, model):
    model.add(gives({"type": "image", "mimeType": "image/png", "data": "/etc/hostname!"}), "Done.")
    loop().run("Look", session_id="s")
    assert model.results[0].endswith("[Attachment 1 is empty or isn't Base64.]")


def test_a_long_result_is_saved_for_its_conversation_alone_and_goes_with_it(loop, model):
    model.add(tool_call("echo", value="é", times=5_000_000), "That was long.")
    agent = loop(max_result_chars=2000)
    [call] = agent.run("Go", session_id="s").calls
    [text] = model.results
    assert (len(text) <= 2000, "of 5,000,012 characters were cut" in text, text[-3:]) == (True, True, 'é"}')
    assert json.loads((path := saved_path(text)).read_bytes()) == call.result
    assert not path.is_relative_to(agent.host.settings.workspace_dir)
    assert [read(agent, path, who).get("error_type") for who in ("s", "t", None)] == [None, "denied", "denied"]
    agent.conversations.delete("s")
    assert not path.exists()


def test_a_run_without_a_session_can_read_its_long_result_until_it_ends(loop, model):
    def reads(request):
        return tool_call("file", command="read", path=str(saved_path(model.results[0])))

    model.add(tool_call("echo", value="word ", times=1000), reads, "Done.")
    result = loop(max_result_chars=1000).run("Go")
    assert "word word" in str(result.calls[1].result)
    assert not saved_path(model.results[0]).parent.exists()


def test_a_request_with_too_many_bytes_loses_its_oldest_media(loop, model, api):
    def small(request):
        return Refusal(413) if len(model.images) > 1 else "Seen."

    pictures = [picture(seed=seed) for seed in range(3)]
    model.add([gives(image_block(data)) for data in pictures], small, small)
    assert "too large" in loop().run("Look").notices[0]
    assert (model.images, saved_path(model.results[0]).read_bytes()) == (pictures[2:], pictures[0])


def test_a_model_that_cannot_see_is_soon_asked_without_images(loop, model):
    lines = iter([*(gives(image_block(picture(seed=seed))) for seed in range(5)), "Done."])
    model.add(*[lambda request: Refusal(400, "No images") if model.images else next(lines)] * 20)
    assert (len(loop().run("Look").notices), len(model.requests)) == (1, 6 + 2)
