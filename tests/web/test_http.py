import gzip
import io
import logging
import shutil
import socket
import ssl
import subprocess
import threading
import tracemalloc
from email.utils import formatdate
from time import time

import pytest

from cellhost import CallError, Cancellation
from cellhost.toolkit.addresses import AddressRefused, Guard
from cellhost.toolkit.http import DeliveryUnknown, Http, HttpError, Interrupted, NotSent
from cellhost.toolkit.redaction import Redactor
from support import wait_until
from support.web import Site, hang_up, reply, to_loopback


class Waits(Cancellation):
    """Notes each wait and skips it."""

    def __init__(self):
        super().__init__()
        self.seconds = []

    def wait(self, seconds=None):
        self.seconds.append(seconds)
        return False


@pytest.fixture
def http():
    return Http("Example", cancellation=Waits())


def guarded(*allowed, resolver=to_loopback):
    return Http("Example", guard=Guard(allowed, resolver=resolver), backoff=0)


def test_a_read_is_tried_three_times_with_back_off(site, http):
    url = site.serve("/", hang_up, reply(status=502), reply({"a": 1}))
    assert http.request("GET", url).json() == {"a": 1}
    assert http.cancellation.seconds == [0.5, 1]


def test_the_last_failure_is_the_outcome(site, http):
    with pytest.raises(HttpError, match="Example answered HTTP 503 Service Unavailable: down"):
        http.request("GET", site.serve("/", reply("down", 503))).raise_for_status()
    with pytest.raises(Interrupted):
        http.request("GET", site.serve("/", hang_up))
    assert len(site.visits) == 6


@pytest.mark.parametrize("answer", [hang_up, reply("bad gateway", 502)])
def test_a_send_that_may_have_arrived_is_not_repeated(site, http, answer):
    with pytest.raises(DeliveryUnknown, match="unknown whether"):
        http.request("POST", site.serve("/", answer, "fine"), json={})
    assert len(site.visits) == 1


def test_a_repeatable_upload_sends_the_whole_file_each_time(site, http):
    url = site.serve("/", reply(status=500), "fine")
    assert http.request("POST", url, repeatable=True, files={"file": io.BytesIO(b"the content")}).ok
    assert [b"the content" in visit.body for visit in site.visits] == [True, True]


def test_a_send_that_never_left_is_tried_again(http):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(NotSent, match="could not be reached"):
            http.request("POST", f"http://127.0.0.1:{unheard.getsockname()[1]}/")
    assert len(http.cancellation.seconds) == 2


def test_retry_after_is_honoured_in_both_forms(site, http):
    date = formatdate(time() + 25, usegmt=True)
    url = site.serve("/", reply(status=429, retry_after=7), reply(status=429, retry_after=date), "fine")
    assert http.request("POST", url).ok
    assert http.cancellation.seconds == [7, pytest.approx(20, abs=5)]


def test_too_long_a_wait_is_reported(site, http):
    with pytest.raises(HttpError, match="wait of 3600 s"):
        http.request("GET", site.serve("/", reply(status=429, retry_after=3600))).raise_for_status()
    assert len(site.visits) == 1


def test_a_service_can_say_busy_in_its_own_way(site, http):
    url = site.serve("/", reply({"wait": 4}), reply({"done": True}))
    assert http.request("POST", url, busy=lambda answer: answer.json().get("wait")).json() == {"done": True}
    assert http.cancellation.seconds == [4]


@pytest.mark.parametrize("answer", [lambda site: reply(status=429, retry_after=29), lambda site: site.drip(b"HTTP")])
def test_cancellation_ends_a_wait_or_a_read(site, answer):
    http = Http("Example")
    threading.Thread(target=lambda: wait_until(lambda: site.visits) and http.cancellation.cancel()).start()
    with pytest.raises(CallError, match="cancelled"):
        http.request("GET", site.serve("/", answer(site)), seconds=600)
    assert len(site.visits) == 1


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nX-Slow: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_a_dripping_server_meets_the_time_limit(site, http, start):
    with pytest.raises(HttpError) as caught:
        http.request("GET", site.serve("/", site.drip(start)), seconds=0.3, tries=1)
    assert caught.value.error_type == "timeout"


def test_the_cap_counts_decompressed_bytes(site, http):
    url = site.serve("/", reply(gzip.compress(bytes(60 * 2**20), 1), content_encoding="gzip"))
    tracemalloc.start()
    try:
        with pytest.raises(HttpError, match="limit of 1,000,000 bytes"):
            http.request("GET", url, max_bytes=10**6)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_a_download_starts_afresh_and_takes_no_error_page(site, http):
    url = site.serve("/", reply(b"a long broken start", content_length=99), reply("oops", 500), reply(b"whole"))
    file = io.BytesIO()
    assert http.request("GET", url, into=file, max_bytes=99).size == 5
    assert file.getvalue() == b"whole"


@pytest.mark.parametrize("body", ["<h1>Too large</h1>", "[]", "", b"\xff\xfe\xfd"])
def test_a_reply_that_is_not_json(site, http, body):
    with pytest.raises(HttpError, match=r"HTTP 413 .* isn't a JSON object"):
        http.request("POST", site.serve("/", reply(body, 413))).json()


def test_redirects_are_capped_and_their_bodies_unread(site, http):
    url = site.serve("/", site.drip(b"HTTP/1.0 302 Found\r\nLocation: /\r\n\r\n"))
    with pytest.raises(HttpError, match="more than 10 times"):
        http.request("GET", url)


def test_a_token_does_not_follow_a_redirect_elsewhere(site, http):
    with Site() as other:
        url = site.serve("/", reply(status=302, location=other.serve("/", "file")))
        assert http.request("GET", url, headers={"Authorization": "Bearer t"}).content == b"file"
        assert "Authorization" not in other.visits[0].headers


def test_no_secret_reaches_an_error_or_the_log(site, caplog):
    caplog.set_level(logging.DEBUG)
    http = Http("Example", redactor=Redactor("12:sec/ret"))
    url = site.serve("/bot12:sec/ret/send", reply("no /bot12%3asec%2Fret here", 404, x_key="sec/ret"))
    with pytest.raises(HttpError) as caught:
        http.request("GET", url, params={"signature": "hush"}).raise_for_status()
    with pytest.raises(HttpError) as bad_header:
        http.request("GET", url, headers={"Authorization": "hush\n"})
    assert "/bot[redacted]/send?[redacted]" in caplog.text
    assert "no /bot[redacted] here" in str(caught.value)
    assert not any(word in caplog.text + str(bad_header.value) for word in ("sec/ret", "hush"))


def test_the_guard_refuses_before_connecting(site):
    with pytest.raises(AddressRefused, match=r"inner\.test is a private"):
        guarded().request("GET", site.serve("/", "secret", host="inner.test"))
    assert site.connections == 0


def test_the_guard_checks_each_redirect(site):
    url = site.serve("/", reply(status=302, location=site.serve("/in", "secret", host="inner.test")), host="open.test")
    with pytest.raises(AddressRefused, match=r"inner\.test"):
        guarded("open.test").request("GET", url)
    assert [visit.route for visit in site.visits] == ["/"]


def test_the_checked_address_is_the_one_connected_to(site):
    asked = []
    http = guarded("open.test", resolver=lambda host: asked.append(host) or ["127.0.0.1"])
    url = site.serve("/", "page", host="open.test")
    assert http.request("GET", url).url == url
    assert asked == ["open.test"]
    assert site.visits[0].headers["Host"] == f"open.test:{site.server_port}"


def test_a_proxy_from_the_environment_does_not_bypass_the_guard(site, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, site.url(""))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    url = site.serve("/", "page", host="inner.test")
    with pytest.raises(AddressRefused):
        guarded().request("GET", url)
    assert site.connections == 0
    assert Http("Example", guard=Guard(True)).request("GET", url).ok
    assert site.visits[0].path == url


def test_only_http_and_https_are_opened(site, tmp_path, http):
    file = (tmp_path / "note").as_uri()
    for url in (file, site.serve("/", reply(status=302, location=file))):
        with pytest.raises(AddressRefused, match="Only http and https"):
            http.request("GET", url)


@pytest.mark.parametrize("url", ["", "page", "http://", "http://a.test:99999/", "http://[", "http://a.test/\n"])
def test_a_malformed_url(url):
    with pytest.raises(HttpError, match="not a valid URL"):
        guarded().request("GET", url)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
def test_a_guarded_connection_checks_the_certificate_against_the_name(tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=DNS:a.test"], cwd=tmp_path, check=True, timeout=60)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with Site(tls) as site:
        http = guarded("a.test", "b.test")
        assert http.request("GET", site.serve("/", "page", host="a.test")).content == b"page"
        with pytest.raises(HttpError, match="certificate that can't be trusted"):
            http.request("GET", site.serve("/on", reply(status=302, location=site.url("/", "b.test")), host="a.test"))
