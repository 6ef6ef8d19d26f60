import pytest

from cellhost import Cancellation
from support.chat import CONTENT, Feishu, error_of
from support.chat.feishu import refusal
from support.chat.service import Reply, hang_up, png


@pytest.fixture
def service():
    with Feishu() as running:
        yield running


def pending(service, data, name, kind="file"):
    file = service.receive(data, kind=kind)
    return {f"{kind}_key": file["file_key"], "msg_id": file["message_id"], "filename": name, "size": len(data)}


def test_a_video_reaches_a_group_as_a_file(bot, service):
    bot.write("clip.mp4", CONTENT)
    chat = service.context(service.user) | {"message_type": "group", "target_id": service.group}

    assert bot.send("clip.mp4", chat=chat)["success"]
    assert [(sent.to, sent.name) for sent in service.delivered] == [(service.group, "clip.mp4")]


def test_what_feishu_would_refuse_is_refused_first(bot, service):
    bot.sparse("large.png", 10 * 2**20 + 1)
    bot.sparse("larger", 30 * 2**20 + 1)

    assert "send_file" in error_of(bot.call("send_image", image_path="large.png"), "too_large")
    assert "30 MB" in error_of(bot.send("larger"), "too_large")
    assert "oc_" in error_of(bot.send(to="Ann"), "invalid_arguments")
    for arguments in ({"file_key": ".."}, {"file_key": "file_1", "message_id": "../../chats?"}):
        assert "must be an id" in error_of(bot.call("download", **arguments), "invalid_arguments")
    assert service.requests == []


@pytest.mark.parametrize("route", ["upload", "send"])
def test_an_error_inside_http_200_is_an_error(bot, service, route):
    service.fail(route, refusal(234007, "bot ability is not activated", 200))

    error = error_of(bot.send())

    assert all(part in error for part in ("234007", "bot feature is off", "log-42"))
    assert (len(service.seen(route)), service.delivered) == (1, [])


def test_the_limit_for_one_chat_is_waited_out(bot, service):
    service.fail("send", refusal(230020, "chat rate limit"), hang_up)
    assert bot.send()["success"]
    assert len({request.json["uuid"] for request in service.seen("send")}) == len(service.delivered) == 1


def test_a_code_may_be_a_string(bot, service):
    service.fail("send", lambda serve: Reply(serve().body | {"code": "0"}))
    assert bot.send()["success"]


def test_a_download_takes_the_servers_name_or_else_its_key(bot, service):
    assert bot.call("download", **service.receive(CONTENT, "../../报告.pdf"), folder="q3/in")["success"]
    assert bot.call("download", **service.receive(png(), kind="image"))["success"]
    service.fail(
        "download",
        Reply(b"x", headers={"Content-Disposition": 'attachment; filename="表.csv"'.encode().decode("latin-1")}),
    )
    assert bot.call("download", **service.receive(b"x"))["success"]

    assert bot.saved() == {"q3/in/报告.pdf": CONTENT, "img_v3_1.png": png(), "表.csv": b"x"}


def test_a_users_file_may_look_like_an_error(bot, service):
    data = b'{"code": 99991663, "msg": "Invalid access token"}'
    service.fail("download", Reply(data, headers={"Content-Type": "application/json"}))

    assert bot.call("download", **service.receive(data), filename="reply.json")["success"]
    assert bot.saved() == {"reply.json": data}


def test_a_download_renews_an_expired_token(bot, service):
    assert bot.send()["success"]
    service.tokens.clear()
    assert bot.call("download", **service.receive(CONTENT), filename="a")["success"]
    assert bot.saved() == {"a": CONTENT}


def test_the_message_comes_from_the_context(bot, service):
    earlier, current = pending(service, b"earlier", "a"), service.receive(b"current")
    chat = {"msg_id": current["message_id"], "pending_files": [earlier]}

    assert bot.call("download", file_key=current["file_key"], chat=chat)["success"]
    assert bot.call("download", file_key=earlier["file_key"], chat=chat)["success"]
    assert "isn't in that message" in error_of(bot.call("download", file_key="file_other", chat=chat))
    assert "`message_id`" in error_of(bot.call("download", file_key=current["file_key"]))
    assert sorted(bot.saved().values()) == [b"current", b"earlier"]


@pytest.mark.parametrize(("given", "name"), [("filename=my report.pdf", "my report.pdf"), ("filename*", "file_v3_0")])
def test_a_sloppy_content_disposition_still_names_the_file(bot, service, given, name):
    service.fail("download", Reply(b"x", headers={"Content-Disposition": f"attachment; {given}"}))
    assert bot.call("download", **service.receive(b"x"))["filename"] == name


def test_the_bots_own_upload_needs_no_message(bot, service):
    assert bot.send()["success"]
    assert bot.call("download", file_key="file_own_0")["success"]
    assert bot.saved() == {"file_own_0": CONTENT}


def test_pending_files_belong_to_the_call_that_brings_them(bot, service):
    items = [pending(service, CONTENT, "a.pdf"), pending(service, png(), "b?.png", "image"), {"platform": "qq"}]

    for _ in range(2):
        result = bot.call("download_pending", folder="in", chat={"pending_files": items})

    assert (result["success"], result["filename"], result["original_filename"]) == (True, "b_.png", "b?.png")
    assert [file["filename"] for file in result["files"]] == ["a.pdf", "b_.png"]
    assert bot.saved() == {"in/a.pdf": CONTENT, "in/b_.png": png()}
    assert "No file is waiting" in error_of(bot.call("download_pending"))
    assert "pending_files" in error_of(bot.call("download_pending", chat={"pending_files": "a.pdf"}))


def test_one_bad_pending_file_does_not_lose_the_others(bot, service):
    items = [pending(service, b"gone", "gone.pdf"), pending(service, CONTENT, "a.pdf")]
    service.fail("download", refusal(230110, "deleted"))

    result = bot.call("download_pending", chat={"pending_files": items})

    assert error_of(result).startswith("gone.pdf: ")
    assert [file["filename"] for file in result["files"]] == list(bot.saved()) == ["a.pdf"]


def test_cancelling_stops_the_pending_downloads(bot, service):
    cancellation = Cancellation()
    items = [pending(service, CONTENT, name) for name in "ab"]
    service.fail("download", lambda serve: cancellation.cancel())

    result = bot.call("download_pending", chat={"pending_files": items}, options={"cancellation": cancellation})

    assert "cancelled" in error_of(result, "denied")
    assert (len(service.seen("download")), bot.saved()) == (1, {})


def test_a_file_joins_the_topic_that_asked_for_it(bot, service):
    bot.configure(allowed_recipients=[service.user])
    chat = {"group_id": service.group, "thread_id": service.topic, "msg_id": service.message_in_topic}

    bot.send(chat=chat)
    bot.send(chat=chat, to=service.user)

    assert "outside the topic" in bot.send(chat=chat | {"msg_id": None})["message"]
    places = [(sent.to, sent.topic) for sent in service.delivered]
    assert places == [(service.group, service.topic), (service.user, None), (service.group, None)]
