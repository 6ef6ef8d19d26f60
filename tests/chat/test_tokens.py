import runpy
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from support import ROOT
from support.chat import CONTENT, QQ, Feishu, error_of
from support.chat.service import BAD_GATEWAY, Reply, hang_up, lose_reply


@pytest.fixture(params=[Feishu, QQ])
def service(request):
    with request.param() as running:
        yield running


def test_a_token_is_renewed_early():
    now, numbers = 0, count(1)
    cache = runpy.run_path(ROOT / "components/_chat/tokens.py")["TokenCache"](margin=600, clock=lambda: now)

    def token():
        return cache.use(lambda: (f"token {next(numbers)}", 7200), str)

    assert token() == "token 1"
    now = 6599
    assert token() == "token 1"
    now = 6600
    assert token() == "token 2"


def test_many_calls_share_one_token_and_one_renewal(bot, service):
    def send_many():
        with ThreadPoolExecutor(4) as pool:
            assert all(result["success"] for result in pool.map(lambda _: bot.send(), range(4)))

    send_many()
    assert len(service.seen("token")) == 1
    service.tokens.clear()
    send_many()
    assert (len(service.seen("token")), len(service.delivered)) == (2, 8)


def test_a_token_near_its_end_is_not_used_again(bot, service):
    service.lifetime = 30
    assert bot.send()["success"]
    used = [request.headers["Authorization"] for request in service.requests if request.route != "token"]
    assert len(set(used)) == len(used) == 2


def test_a_token_that_expires_between_upload_and_send_is_renewed(bot, service):
    def expire(serve):
        service.tokens.clear()
        return serve()

    service.fail("send", expire)

    assert bot.send()["success"]
    assert [sent.data for sent in service.delivered] == [CONTENT]


def test_a_token_is_renewed_only_once_a_request(bot, service):
    def issue_dead_token(serve):
        reply = serve()
        service.tokens.clear()
        return reply

    service.fail("token", *[issue_dead_token] * 5)

    assert "[redacted]" in error_of(bot.send())
    assert len(service.seen("token")) == 2


def test_the_token_call_and_the_upload_are_tried_again(bot, service):
    service.fail("token", hang_up, BAD_GATEWAY)
    service.fail("upload", lose_reply, BAD_GATEWAY)

    assert bot.send()["success"]
    assert [sent.data for sent in service.delivered] == [CONTENT]


def test_a_garbled_token_reply_is_not_quoted(bot, service):
    service.fail("token", lambda serve: Reply(str(serve().body).encode()))
    assert "isn't JSON" in error_of(bot.send())


def test_tokens_can_come_from_another_host(bot, service):
    with type(service)() as issuer:
        issuer.tokens = service.tokens
        bot.configure(token_url=issuer.url)
        assert bot.send()["success"]
    assert (len(issuer.requests), service.seen("token")) == (1, [])


def test_a_send_that_is_never_confirmed_says_so(bot, service):
    service.fail("send", *[lose_reply] * 3)

    error = error_of(bot.send())

    assert "may have arrived" in error
    assert "not sent again" not in error
    assert (len(service.seen("send")), len(service.delivered)) == (3, 1)
