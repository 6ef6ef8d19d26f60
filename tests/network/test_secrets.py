"""`secrets`, from real clients in real workers to an HTTPS server on loopback."""

import gzip
import html
import json
import shutil
import ssl
from base64 import b64encode
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost import CellhostError, Grant
from cellhost.records.policies import HiddenKey
from cellhost.sandbox.proxy.swapping import Swapper
from cellhost.system import tunnels
from support.confine import RUNNER, run
from support.network import Echo, TcpServer, flags_in, serving

trustme = pytest.importorskip("trustme")
KEY = "sk-7Hq2/xP9+vL4mZ8&w"
NAME = "api.internal"


class Api(BaseHTTPRequestHandler):
    """Answers with what it was sent, in the manner that the path names."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        key = self.headers.get("Authorization", "")
        self.server.heard.append({"path": self.path, "key": key, "body": body, "client": self.client_address})
        text = json.dumps({"data": [], "key": key, "path": self.path, "body": body}).encode()
        if self.headers.get_all("Upgrade") == ["websocket"]:
            self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\nhello ")
            self.close_connection = True
            return self.wfile.write(self.rfile.read(3))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Echo", key)
        if self.path == "/chunks":
            self.send_header("Transfer-Encoding", "chunked")
            text = b"".join(b"1\r\n%c\r\n" % byte for byte in text) + b"0\r\n\r\n"
        else:
            if self.path in ("/gzip", "/br"):
                self.send_header("Content-Encoding", self.path[1:])
                text = gzip.compress(text[:30]) + gzip.compress(text[30:] + b" " * 300_000)
            self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text if self.command != "HEAD" else b"")

    do_POST = do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts servers. The host trusts their authority, unless they are given another."""
    trusted = trustme.CA()
    trusted.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("API_KEY", KEY)

    def start(name=NAME, authority=trusted):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
        authority.issue_cert(name).configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.heard, server.place, server.handle_error = [], f"{NAME}:{server.server_port}", lambda *_: None
        return exits.enter_context(serving(server))

    with ExitStack() as exits:
        yield start


def keyed(home, api, **grant):
    """Gives a way to run code in a cell that has the secret for this server."""
    home.cell("runner", RUNNER)
    (host := home.host()).grant("runner", Grant(secrets={"API_KEY": api.place}, **grant))
    start = f"key, url = os.environ['API_KEY'], 'https://{api.place}'\nauth = {{'Authorization': 'Bearer ' + key}}\n"
    return lambda code: run(host, start + code)


def program(*command):
    return f"value = subprocess.check_output([{', '.join(command)}], text=True)"


CLIENTS = {
    "requests": "import requests; value = requests.get(url, headers=auth).text",
    "httpx": "import httpx; value = httpx.get(url, headers=auth).text",
    "urllib": "import urllib.request as u; value = u.urlopen(u.Request(url, headers=auth)).read().decode()",
    "aiohttp": """
import aiohttp, asyncio
async def get():
    async with aiohttp.request("GET", url, headers=auth) as response:
        return await response.text()
value = asyncio.run(get())
""",
    "openai": "import openai; value = openai.OpenAI(api_key=key, base_url=url).models.with_raw_response.list().text",
    "curl": program("'curl', '-sS', '-H'", "'Authorization: Bearer ' + key", "url"),
    "node": program("'node', '-e'", "f'fetch({url!r}, {{headers: {auth}}}).then(r => r.text()).then(console.log)'"),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_sends_the_key_and_sees_only_its_placeholder(home, serve, client):
    if client not in ("curl", "node"):
        pytest.importorskip(client)
    elif not shutil.which(client):
        pytest.skip(f"{client} isn't installed")
    in_cell = keyed(home, api := serve())
    echoed, placeholder = in_cell(f"{CLIENTS[client]}\nvalue = value, key")
    assert [request["key"] for request in api.heard] == [f"Bearer {KEY}"]
    assert json.loads(echoed)["key"] == f"Bearer {placeholder}"
    assert placeholder.startswith("cellhost-secret-")


def test_one_connection_carries_keys_in_each_place_and_masks_each_echo(home, serve):
    code = """
import requests
session = requests.Session()
responses = [
    session.get(f"{url}/bot{key}/x?key={key}"),
    session.get(url, auth=("me", key)),
    session.post(url, json={"api_key": key, "prompt": key, "input": {"api_key": key}}),
    session.post(url, data={"client_secret": key, "text": key}),
    session.head(url, headers=auth),
    session.get(url + "/chunks", headers=auth),
    session.get(url + "/gzip", headers=auth),
]
value = key, [response.text.strip() + response.headers["Echo"] for response in responses]
"""
    placeholder, seen = keyed(home, api := serve())(code)
    escaped = quote(KEY, safe="")
    assert api.heard[0]["path"] == f"/bot{escaped}/x?key={escaped}"
    assert api.heard[1]["key"] == f"Basic {b64encode(f'me:{KEY}'.encode()).decode()}"
    assert json.loads(api.heard[2]["body"]) == {
        "api_key": KEY,
        "prompt": placeholder,
        "input": {"api_key": placeholder},
    }
    assert api.heard[3]["body"] == f"client_secret={escaped}&text={placeholder}"
    assert len({request["client"] for request in api.heard}) == 1
    assert [text.count(placeholder) for text in seen] == [2, 0, 3, 2, 1, 2, 2]
    assert seen[1].count(b64encode(f"me:{placeholder}".encode()).decode()) == 2


@given(st.lists(st.sampled_from([b"aab", b"a", b"b", b" "])).map(b"".join), st.integers(1, 5))
def test_a_stream_is_masked_however_it_is_cut(data, size):
    swapper = Swapper([HiddenKey("KEY", "<>", "aab", ())])
    parts = [swapper.mask_part(data[at : at + size]) for at in range(0, len(data), size)]
    assert b"".join([*parts, swapper.rest()]) == data.replace(b"aab", b"<>")


ESCAPES = [
    quote,
    quote_plus,
    html.escape,
    lambda key: quote(quote(key, safe="")),  # A redirect to a login page, which names the page that was asked for.
    lambda key: key.replace("/", "%2f"),
    lambda key: json.dumps(json.dumps(key).replace("/", "\\/"))[3:-3],
    lambda key: key.replace("&", "\\u0026").replace("+", "\\u002B"),  # Go's and .NET's JSON.
    lambda key: key.replace("/", "&#x2F;").replace("+", "&#43;"),
]


@pytest.mark.parametrize("key", [KEY, 'a b"c\\é😀', "/" + '-"' * 40 + "x"])
@pytest.mark.parametrize("escape", ESCAPES)
def test_a_key_is_masked_however_it_is_escaped(key, escape):
    swapper, text = Swapper([HiddenKey("KEY", "P", key, ())]), f"({escape(key)})".encode()
    assert b"".join([*(swapper.mask_part(bytes([byte])) for byte in text), swapper.rest()]) == b"(P)"
    assert swapper.mask(near_miss := escape(key[:-1]).encode()) == near_miss


def test_where_a_stream_is_cut_tells_nothing_of_the_key():
    def passed(text):
        return Swapper([HiddenKey("KEY", "P", KEY, ())]).mask_part(text.encode())

    assert passed(f"guess {KEY[:5]}") == passed(f"guess {KEY[:4]}?") == b"guess "
    assert passed("data: event\n\n") == b"data: event\n\n"


GET = "import requests; response = requests.get({}, headers=auth | {}); value = response.status_code, response.text"


@pytest.mark.parametrize("fault", ["name", "authority"])
def test_a_server_that_the_host_would_not_trust_gets_nothing(home, serve, fault):
    api = serve(name="other.internal") if fault == "name" else serve(authority=trustme.CA())
    status, text = keyed(home, api)(GET.format("url", {}))
    assert (status, api.heard) == (502, [])
    assert "CERTIFICATE_VERIFY_FAILED" in text


@pytest.mark.parametrize("network", [False, True])
def test_the_key_goes_to_no_other_host(home, serve, network):
    api, other = serve(), serve()
    in_cell = keyed(home, api, network=network, hosts=[other.place])
    for site in ("other.internal", f"[{NAME}]", f"{NAME}:²"):
        assert in_cell(GET.format("url", {"Host": site}))[0] == 403
    assert in_cell(GET.format(f"'https://{other.place}'", {}))[0] == 200
    assert api.heard == []
    assert other.heard[0]["key"].startswith("Bearer cellhost-secret-")


def test_the_port_of_https_takes_no_key_in_the_clear(home, serve, monkeypatch):
    api, connect = serve(), tunnels.connect
    monkeypatch.setattr(tunnels, "connect", lambda addresses, _: connect(addresses, api.server_port))
    api.place = f"{NAME}:443"
    in_cell = keyed(home, api)
    assert in_cell(GET.format(f"'http://{api.place}'", {}))[0] == 403
    assert in_cell(GET.format("url", {}))[0] == 200


def test_the_toolkits_guard_holds_with_a_secret_and_the_whole_network(home, serve):
    with serving(TcpServer(("127.0.0.1", 0), Echo)) as private:
        code = f"""
import socket
from cellhost.toolkit.addresses import Guard
def outcome(host):
    return error_of(socket.create_connection, (host, {private.server_address[1]}))
guards = Guard(), Guard(["a.test", "db.internal"])
value = [[outcome(name), *(outcome(*guard.resolve(name)) for guard in guards)] for name in ("a.test", "db.internal")]
"""
        assert keyed(home, serve(), network=True)(code) == [[None, "EACCES", None]] * 2


def test_a_secret_that_is_needed_for_one_more_host_is_asked_for(home, serve):
    api, other = serve(), serve()
    home.cell("runner", f"needs = {{'secrets': {{'API_KEY': {[api.place, other.place]}}}}}{RUNNER}")
    (host := home.host()).grant("runner", Grant(secrets={"API_KEY": api.place}))
    result = host.call("runner", {"code": f"import requests; requests.get('https://{other.place}')"})
    assert flags_in(result) == ["--host", other.place, "--secret", f"API_KEY={other.place}"]


def test_a_response_that_cannot_be_masked_is_withheld(home, serve):
    assert keyed(home, serve())(GET.format("url + '/br'", {}))[0] == 502


def test_a_websocket_opens_with_the_key(home, serve):
    code = """
import socket, ssl
name, port = url[8:].split(":")
client = ssl.create_default_context().wrap_socket(socket.create_connection((name, port)), server_hostname=name)
client.sendall(f"GET /websocket HTTP/1.1\\r\\nHost: {name}\\r\\nAuthorization: {key}\\r\\n".encode())
client.sendall(b"Upgrade: h2c\\r\\nUpgrade: websocket\\r\\nConnection: upgrade\\r\\n\\r\\nyou")
value = client.makefile().read().splitlines()[-1]
"""
    assert keyed(home, api := serve())(code) == "hello you"
    assert api.heard[0]["key"] == KEY


def test_shell_has_the_placeholder_too(home, serve):
    api, host = serve(), home.host()
    host.grant("shell", Grant(secrets={"API_KEY": api.place}))
    result = host.call("shell", {"command": "run", "cmd": f'curl -sS -H "Authorization: $API_KEY" https://{api.place}'})
    assert json.loads(result["output"])["key"].startswith("cellhost-secret-"), result
    assert api.heard[0]["key"] == KEY


@pytest.mark.parametrize("reads", ["credentials = {'key': 'API_KEY'}", ""])
def test_a_cell_that_needs_a_secret_asks_for_it_as_one(home, serve, reads):
    needs = f"needs = {{'secrets': {{'API_KEY': ['{NAME}']}}}}"
    home.cell("cell", f"{needs}\n{reads}\ndef _cmd_go(self): return [os.environ['API_KEY'], self.config]", "import os")
    home.settings("cells: {cell: {header: 'Bearer ${API_KEY}'}}")
    flags = flags_in((host := home.host()).call("cell", {}))
    assert flags == ["--secret", f"API_KEY={NAME}"]
    assert home.cli("grant", "cell", *flags).returncode == 0
    host.reload()
    placeholder, config = host.call("cell", {})["result"]
    assert placeholder.startswith("cellhost-secret-")
    assert config == {"header": f"Bearer {placeholder}"} | ({"key": placeholder} if reads else {})
    assert "granted nothing" in home.cli("grant", "cell", "--revoke").stdout


def test_the_process_backend_hands_out_neither_key_nor_placeholder(home, serve):
    home.settings(f"sandbox: {{backend: process, grants: {{runner: {{secrets: {{API_KEY: [{NAME}]}}}}}}}}")
    home.cell("runner", RUNNER)
    assert "can't enforce" in home.host().errors()[0].message


def test_without_the_extra_the_grant_says_what_to_install(home, monkeypatch):
    monkeypatch.setattr("cellhost.sandbox.policy.find_spec", lambda name: None)
    with pytest.raises(CellhostError, match=r"cellhost\[secrets\]"):
        home.host().grant("shell", Grant(secrets={"API_KEY": NAME}))
