import random

import pytest

from support.chat import CONTENT, QQ, error_of
from support.chat.qq import refusal
from support.chat.service import BAD_GATEWAY, Reply, hang_up, lose_reply, png


@pytest.fixture
def service():
    with QQ() as running:
        yield running


@pytest.fixture
def large(bot):
    """A file just too large to go in one piece."""
    bot.write("large.bin", data := random.Random(0).randbytes(5_000_001))
    return data


def replied_to(service):
    return [request.json.get("msg_id") for request in service.seen("send")]


def test_a_group_gets_its_file_through_the_group_calls(bot, service):
    chat = service.context(service.group) | {"message_type": "group", "user_id": service.user}
    bot.configure(allowed_recipients=[service.user, service.group])

    assert bot.send(chat=chat)["success"]
    assert bot.send(chat=chat, to=service.user)["success"]
    assert bot.send(to=service.group, is_group=True)["success"]
    assert "is_group" in error_of(bot.send(chat=chat, is_group=False), "invalid_arguments")

    assert [sent.to for sent in service.delivered] == [service.group, service.user, service.group]
    assert replied_to(service) == ["M-GROUPA", None, None]


def test_an_image_that_arrives_as_a_file_is_said_to(bot):
    bot.write("small.png", png())
    bot.write("large.png", png(size=20 * 2**20 + 1))

    assert "as a file" not in bot.call("send_image", image_path="small.png")["message"]
    assert "as a file" in bot.call("send_image", image_path="large.png")["message"]


def test_a_guild_or_a_malformed_id_is_refused_first(bot, service):
    assert "guild" in error_of(bot.send(chat={"message_type": "guild", "channel_id": "7"}))
    assert "must be an id" in error_of(bot.send(to="../groups/GROUPA"), "invalid_arguments")
    assert service.requests == []


@pytest.mark.parametrize("first_index", [0, 1])
def test_a_large_file_goes_in_parts(bot, service, first_index):
    service.first_index = first_index
    bot.write("large.bin", data := random.Random(0).randbytes(10_002_432 + 1000))
    progress = []

    assert bot.send("large.bin", options={"on_progress": progress.append})["success"]

    assert [(sent.name, sent.data == data) for sent in service.delivered] == [("large.bin", True)]
    assert [step.done for step in progress] == [*range(2**21, len(data), 2**21), len(data)]


def test_parts_are_tried_again(bot, service, large):
    service.fail("put_part", hang_up, BAD_GATEWAY)
    service.fail("finish_part", *[refusal(40093001, "not yet")] * 7)

    assert bot.send("large.bin")["success"]
    assert [sent.data == large for sent in service.delivered] == [True]


@pytest.mark.parametrize("config", [{"upload_config": {"retry_timeout": "0"}}, {"retry_timeout": 0}])
def test_a_part_is_given_up_when_the_service_says(bot, service, large, config):
    service.upload_config = config
    service.fail("finish_part", *[refusal(40093001, "not yet")] * 4)

    assert "40093001" in error_of(bot.send("large.bin"))
    assert service.seen("send") == []


def test_a_refused_part_does_not_leak_its_signature(bot, service, large):
    service.fail("put_part", Reply(b"<Resource>/storage?sign=presigned-secret</Resource>", 403))
    assert "403" in error_of(bot.send("large.bin"))
    assert service.seen("finish_part") == service.seen("send") == []


def test_a_part_goes_to_no_private_host_but_a_configured_or_allowed_one(bot, service, large):
    bot.configure(allow_private=None)
    assert bot.send("large.bin")["success"]

    service.storage_url = service.url.replace("127.0.0.1", "localhost")
    assert "cells.qq_files.allow_private" in error_of(bot.send("large.bin"), "denied")
    service.storage_url = "storage"
    assert "QQ gave an upload address" in error_of(bot.send("large.bin"))
    assert len(service.seen("put_part")) == 3

    service.storage_url = service.url.replace("127.0.0.1", "localhost")
    bot.configure(allow_private=["localhost"])
    assert bot.send("large.bin")["success"]


def test_parts_that_leave_out_the_end_of_the_file_send_nothing(bot, service, large):
    def drop_last_part(serve):
        plan = serve().body
        return Reply(plan | {"parts": plan["parts"][1:]})

    service.fail("prepare", drop_last_part)
    assert "only 4,194,304 of the 5,000,001 bytes" in error_of(bot.send("large.bin"))
    assert service.seen("upload") == []


def test_replies_give_way_to_a_push_when_they_run_out_or_expire(bot, service):
    assert all(bot.send()["success"] for _ in range(5))
    service.expired_messages.add("M-USERB")
    assert bot.send(chat=service.context(service.other_user))["success"]

    assert replied_to(service) == ["M-USERA"] * 5 + [None, "M-USERB", None]
    assert len(service.delivered) == 6


def test_a_reply_that_may_have_arrived_is_not_followed_by_a_push(bot, service):
    service.fail("send", lose_reply, refusal(40034005, "expired"))
    assert "may have arrived" in error_of(bot.send())

    service.fail("send", lambda serve: serve() and refusal(50055002, "try again", 500))
    assert "may have arrived" in error_of(bot.send())

    assert len(service.delivered) == 2


def test_a_push_has_no_key_so_it_is_never_repeated(bot, service):
    service.fail("send", lose_reply)

    assert "may have arrived" in error_of(bot.send(chat={"target_id": service.user}))
    assert len(service.seen("send")) == 1


def test_errors_count_under_any_status_and_either_key(bot, service):
    for status, key in [(200, "code"), (200, "err_code"), (201, "code"), (202, "err_code"), (400, "err_code")]:
        service.fail("send", refusal("850018", "禁言", status, key))
        error = error_of(bot.send())
        assert all(part in error for part in ("850018", "muted", "trace-42"))
    assert len(service.seen("send")) == 5
    assert "PNG or JPEG" in error_of(bot.call("send_image", image_path="report.pdf"))


def test_passing_errors_are_tried_again(bot, service):
    service.fail("token", refusal(100001, "too frequent", 200, "code"))
    service.fail("upload", refusal(850027, "timeout"))
    service.fail("send", refusal(40034004, "busy"), refusal(11244, "token expired", 500))

    assert bot.send(chat={"target_id": service.user})["success"]
    assert (len(service.delivered), len(service.seen("token"))) == (1, 3)


def test_a_download_is_named_after_its_url(bot, service):
    assert bot.call("download", **service.receive(CONTENT, "..%2F%E6%8A%A5%E5%91%8A.pdf"), folder="in")["success"]
    assert bot.saved() == {"in/报告.pdf": CONTENT}
    assert service.seen("token") == []


def test_a_download_reaches_no_private_address_or_local_file(bot, service):
    bot.configure(allow_private=None)

    assert "cells.qq_files.allow_private" in error_of(bot.call("download", **service.receive(CONTENT)), "denied")
    error_of(bot.call("download", url=(bot.workspace / "report.pdf").as_uri()), "denied")
    error_of(bot.call("download", url="report.pdf"), "invalid_arguments")
    assert (service.requests, bot.saved()) == ([], {})
