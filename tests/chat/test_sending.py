"""The rules for sending that hold in all four cells."""

import logging
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from cellhost import Cancellation
from support import wait_until
from support.chat import CONTENT, SERVICES, error_of
from support.chat.service import BAD_GATEWAY, LOGIN_PAGE, TOO_LARGE, Delivery, Reply, fail_after_acting, lose_reply, png


@pytest.fixture(params=SERVICES)
def service(request):
    with request.param() as running:
        yield running


def test_a_file_and_an_image_reach_the_chat_that_asked(bot, service):
    bot.write("out/季度 报告.pdf", CONTENT)
    image = bot.write("chart.png", png())

    assert bot.send("out/季度 报告.pdf") == {"success": True, "message": f"Sent 季度 报告.pdf to {service.user}."}
    assert bot.call("send_image", image_path=str(image))["success"]

    file, picture = service.delivered
    assert file == Delivery(service.user, "file", "季度 报告.pdf", CONTENT)
    assert (picture.to, picture.kind, picture.data) == (service.user, "image", png())


def test_calls_at_the_same_time_each_reach_their_own_chat(bot, service):
    users = [service.user, service.other_user] * 4
    for number, user in enumerate(users):
        bot.write(f"{number}.txt", user)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: bot.send(f"{n}.txt", chat=service.context(users[n])), range(8)))

    assert all(result["success"] for result in results), results
    assert sorted((sent.to, sent.data.decode()) for sent in service.delivered) == sorted(zip(users, users, strict=True))


def test_a_call_never_borrows_the_chat_of_another_call_or_service(bot, service):
    assert bot.send()["success"]
    foreign = service.context(service.user) | {"platform": "slack"}
    unnamed_group = {"message_type": "group", "user_id": service.user}

    for chat in (None, foreign, unnamed_group):
        assert "name the recipient" in error_of(bot.send(chat=chat), "invalid_arguments")
    error_of(bot.send(chat=foreign, to=service.user), "denied")
    assert len(service.delivered) == 1


@pytest.mark.parametrize("kind", ["private", "c2c"])
def test_a_private_chats_file_never_goes_to_a_group(bot, service, kind):
    assert bot.send(chat={"message_type": kind, "user_id": service.user, "group_id": "oc_other"})["success"]
    assert [sent.to for sent in service.delivered] == [service.user]


def test_another_recipient_needs_a_yes_each_time(bot, service):
    asked = []

    def answering(answer):
        return {"approve": lambda approval: asked.append(approval) or answer}

    assert "allowed_recipients" in error_of(bot.send(to=service.other_user), "denied")
    assert "said no" in error_of(bot.send(to=service.other_user, options=answering(False)), "denied")
    assert service.requests == []

    assert bot.send(to=service.other_user, options=answering(True))["success"]
    error_of(bot.send(to=service.other_user), "denied")
    assert bot.send(to=service.user, options=answering(False))["success"]

    assert [sent.to for sent in service.delivered] == [service.other_user, service.user]
    assert [approval.kind for approval in asked] == ["recipient"] * 2
    assert f"'report.pdf' (1,289 bytes) to '{service.other_user}'" in asked[0].question


def test_what_was_approved_is_what_is_sent(bot, service):
    def approve_late(approval):
        bot.write("report.pdf", b"changed while the question was open")
        return True

    assert bot.send(to=service.other_user, options={"approve": approve_late})["success"]
    assert service.delivered[0].data == CONTENT


def test_a_listed_recipient_needs_no_approval(bot, service):
    bot.configure(allowed_recipients=[service.other_user])

    assert bot.send(to=service.other_user, chat=None)["success"]
    error_of(bot.send(to=service.other_user[:-1], chat=None), "denied")
    assert [sent.to for sent in service.delivered] == [service.other_user]


def test_only_a_workspace_file_of_a_fit_size_is_sent(bot, service):
    (bot.workspace / "link").symlink_to(bot.home.path / "settings.yaml")
    os.mkfifo(bot.workspace / "pipe")
    bot.write("empty", b"")
    bot.sparse("huge", 201 * 2**20)

    for path in ("../settings.yaml", str(bot.home.path / "settings.yaml"), "link"):
        assert "outside" in error_of(bot.send(path), "denied")
    for path, cause in {"gone": "doesn't exist", ".": "folder", "pipe": "regular file", "empty": "empty"}.items():
        assert cause in error_of(bot.send(path), "invalid_arguments")
    assert "210,763,776 bytes" in error_of(bot.send("huge"), "too_large")
    assert service.requests == []


def test_a_rate_limit_is_waited_out_within_reason(bot, service):
    service.fail("send", service.too_many(0), service.too_many(0))
    assert bot.send()["success"]

    service.fail("send", *[service.too_many(0)] * 3)
    error_of(bot.send())
    assert len(service.seen("send")) == 6

    service.fail("send", service.too_many(3600))
    error_of(bot.send())
    assert (len(service.seen("send")), len(service.delivered)) == (7, 1)


def test_cancelling_ends_the_wait_and_sends_nothing(bot, service):
    cancellation = Cancellation()
    service.fail("send", service.too_many(25))

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(bot.send, options={"cancellation": cancellation})
        wait_until(lambda: service.seen("send"))
        cancellation.cancel()

    assert "cancelled" in error_of(pending.result(), "denied")
    assert service.delivered == []


def test_a_message_that_may_have_arrived_never_arrives_twice(bot, service):
    def garble_reply(serve):
        serve()
        return LOGIN_PAGE

    for count, fault in enumerate([lose_reply, fail_after_acting, garble_reply], 1):
        service.fail("send", fault)
        result = bot.send()

        assert len(service.delivered) == count
        if service.cell in ("feishu_files", "qq_files"):
            assert result["success"]
        else:
            assert "may have arrived" in error_of(result)


def test_a_reply_that_is_not_the_services_own_is_named(bot, service):
    for faults, cause in [
        ([TOO_LARGE], "413"),
        ([LOGIN_PAGE], "isn't JSON"),
        ([Reply(["a list"])], "unexpected form"),
        ([BAD_GATEWAY] * 3, "502"),
    ]:
        service.fail(service.upload_route, *faults)
        assert cause in error_of(bot.send())
    assert service.delivered == []


def test_a_service_that_is_down_is_named(bot, service):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        bot.configure(base_url=f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        assert "could not be reached" in error_of(bot.send())


def test_wrong_credentials_name_the_setting(bot, service):
    key = "bot_token" if "bot_token" in service.settings else "app_secret"
    service.secrets.append("mistyped")
    bot.configure(**{key: "7001:mistyped"})

    error = error_of(bot.send())

    assert f"cells.{service.cell}." in error
    assert key in error
    assert len(service.requests) == 1


def test_no_secret_reaches_the_log(bot, service, caplog):
    caplog.set_level(logging.DEBUG)

    assert bot.send()["success"]
    assert bot.call("download", **service.receive(CONTENT))["success"]

    assert service.url in caplog.text
    assert not [secret for secret in service.secrets if secret in caplog.text]


def test_settings_are_tidied_or_refused_by_name(bot, service):
    pasted = {key: f"{value}/" if key.endswith("_url") else f" {value}\n" for key, value in service.settings.items()}
    bot.configure(**pasted, allowed_recipients=None)
    assert bot.send()["success"]

    no_scheme = service.url.removeprefix("http://")
    mistakes = {"allowed_recipients": service.other_user, "alowed_recipients": [], "base_url": no_scheme}
    for key, value in mistakes.items():
        bot.configure(**{key: value})
        assert key in error_of(bot.send())
    assert len(service.delivered) == 1


def test_a_file_of_keys_goes_only_after_a_yes_even_to_the_same_chat(bot):
    (bot.workspace / "notes.txt").symlink_to(bot.write("app/.env.local", "KEY=1"))
    for path in ("app/.env.local", "notes.txt"):
        assert "may hold keys" in error_of(bot.send(path), "denied")
    assert bot.send("notes.txt", options={"approve": lambda approval: True})["success"]
