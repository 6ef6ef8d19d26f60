import base64
import hashlib
import random
import sys

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.ciphers.modes import ECB

from support.chat import CONTENT, Weixin, error_of
from support.chat.service import BAD_GATEWAY, Reply, hang_up, png
from support.chat.weixin import KEY, encrypt

OPENSSL_VECTORS = {b"hello cellhost": "185690e25ebcd3fb53c399ee2e7715f9", b"": "954f64f2e4e86e9eee82d20216684899"}


@pytest.fixture
def service():
    with Weixin() as running:
        yield running


@pytest.mark.parametrize("key", [KEY.hex(), base64.b64encode(KEY), base64.b64encode(KEY.hex().encode())])
def test_each_form_of_key_decrypts_what_openssl_encrypted(bot, service, key):
    for plain, ciphertext in OPENSSL_VECTORS.items():
        assert encrypt(plain, KEY).hex() == ciphertext
        service.files["vector"] = bytes.fromhex(ciphertext)
        text = key if isinstance(key, str) else key.decode()
        name = bot.call("download", encrypt_query_param="vector", aes_key=text)["filename"]

        assert name.startswith("weixin_file_")
        assert bot.saved()[name] == plain


def test_files_of_awkward_sizes_survive_both_ways(bot, service):
    for size in (1, 15, 16, 17, 2**20, 2**21 + 5):
        data = random.Random(size).randbytes(size)
        saved = bot.call("download", **service.receive(data))
        assert bot.call("send_video", video_path=saved["file_path"])["success"]
        assert (service.delivered[-1].kind, service.delivered[-1].data == data) == ("video", True)
    assert len({request.json["aeskey"] for request in service.seen("prepare")}) == 6


def test_a_key_that_does_not_fit_leaves_no_file(bot, service):
    file = service.receive(CONTENT)

    assert "doesn't decrypt" in error_of(bot.call("download", **file | {"aes_key": "ff" * 16}))
    for key in ("", "nonsense", "z" * 32, "密钥", base64.b64encode(b"short").decode()):
        assert "`aes_key`" in error_of(bot.call("download", **file | {"aes_key": key}), "invalid_arguments")
    service.fail("download", lambda serve: Reply(serve().body[:-3]))
    assert "doesn't decrypt" in error_of(bot.call("download", **file))
    assert bot.saved() == {}


def test_a_wrong_key_that_gives_valid_padding_is_caught_by_the_checksum_or_doubted(bot, service):
    file, md5 = service.receive(CONTENT), hashlib.md5(CONTENT).hexdigest()
    ciphertext = encrypt(CONTENT, KEY)
    keys = (number.to_bytes(16) for number in range(5000))
    wrong = next(key for key in keys if Cipher(AES(key), ECB()).decryptor().update(ciphertext)[-1] == 1).hex()

    assert "doesn't match `md5`" in error_of(bot.call("download", **file | {"aes_key": wrong}, md5=md5))
    assert bot.saved() == {}
    assert "can't be checked" in bot.call("download", **file | {"aes_key": wrong})["note"]
    assert "note" not in bot.call("download", **file, md5=md5.upper())


def test_what_isnt_an_image_isnt_sent_as_one(bot, service):
    assert "send_file" in error_of(bot.call("send_image", image_path="report.pdf"), "invalid_arguments")
    assert service.requests == []


def test_an_image_with_no_key_is_taken_as_it_is(bot, service):
    assert bot.call("download", **service.receive(png(), key=None), filename="a.png", folder="in")["success"]
    assert bot.saved() == {"in/a.png": png()}


def test_a_full_url_is_used_but_guarded(bot, service):
    service.files["other"] = encrypt(CONTENT, KEY)
    url = f"{service.url}/direct/download?encrypted_query_param=other"
    file = {"encrypt_query_param": "", "aes_key": KEY.hex(), "full_url": url}
    assert bot.call("download", **file)["file_size"] == len(CONTENT)

    bot.configure(allow_private=None)
    assert "cells.weixin_files.allow_private" in error_of(bot.call("download", **file), "denied")
    assert len(service.requests) == 1
    assert bot.call("download", **service.receive(CONTENT))["success"]


def test_a_context_token_goes_only_to_its_own_chat_in_its_own_call(bot, service):
    bot.configure(allowed_recipients=[service.other_user])

    assert bot.send()["success"]
    assert bot.send(to=service.other_user)["success"]
    assert bot.send(chat={"user_id": service.user})["success"]

    tokens = [request.json["msg"].get("context_token") for request in service.seen("send")]
    assert tokens == [f"context-secret-{service.user}", None, None]


def test_either_kind_of_upload_address_will_do(bot, service):
    for service.offers in (["upload_full_url"], ["upload_param"]):
        assert bot.send()["success"]
    service.offers = []
    assert "no address" in error_of(bot.send())
    assert len(service.delivered) == 2


def test_an_upload_goes_to_no_private_host_but_a_configured_or_allowed_one(bot, service):
    bot.configure(allow_private=None)
    assert bot.send()["success"]

    service.upload_url = service.url.replace("127.0.0.1", "localhost")
    assert "cells.weixin_files.allow_private" in error_of(bot.send(), "denied")
    assert len(service.seen("upload")) == 1

    for settings in ({"allow_private": ["localhost"]}, {"allow_private": None, "cdn_url": service.upload_url}):
        bot.configure(**settings)
        assert bot.send()["success"]


def test_an_endless_parameter_is_refused_first(bot, service):
    error_of(bot.call("download", encrypt_query_param="x" * 8001, aes_key=KEY.hex()), "invalid_arguments")
    assert service.requests == []


def test_the_cdn_gets_three_tries_unless_it_refuses(bot, service):
    def refuse_ticket(serve):
        ticket = service.requests[-1].query["encrypted_query_param"]
        return Reply(status=403, headers={"x-error-message": f"{ticket} has expired"})

    service.fail("prepare", hang_up)
    service.fail("upload", BAD_GATEWAY, Reply())
    assert bot.send()["success"]

    service.fail("upload", *[Reply()] * 3)
    assert "x-encrypted-param" in error_of(bot.send())
    service.fail("upload", refuse_ticket)
    assert "[redacted] has expired" in error_of(bot.send())

    assert len(service.seen("upload")) == 7
    assert [sent.data for sent in service.delivered] == [CONTENT]


def test_a_refused_send_is_an_error_and_is_never_repeated(bot, service):
    stale = service.context(service.user) | {"context_token": "context-secret-old"}
    assert "Don't try again" in error_of(bot.send(chat=stale))

    service.fail("send", Reply({"ret": 0, "errcode": "-3", "errmsg": "bad context-secret-old"}))
    assert "code -3, bad [redacted]" in error_of(bot.send(chat=stale))
    service.fail("send", Reply({}, 403))
    assert "403" in error_of(bot.send())
    assert (len(service.seen("send")), service.delivered) == (3, [])


def test_an_expired_login_asks_for_a_new_one(bot, service):
    service.logged_in = False
    assert "log in again" in error_of(bot.send())
    assert len(service.requests) == 1


def test_a_missing_extra_names_its_install_line(bot, service, monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    assert "pip install 'cellhost[weixin]'" in error_of(bot.send())
    assert service.requests == []
