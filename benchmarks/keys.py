"""What a proxy that adds a key adds to an HTTPS request, with a client that keeps its connection where it may."""

import inspect
import os
import ssl
import statistics
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import nono_py
import trustme
from measuring import Row, alternate, expect, home_with

from cellhost import Grant, Host

KEY = "sk-7Hq2xP9vL4mZ8w"
REQUESTS = 300
CELL = """

class Client(BaseCell):
    def _cmd_get(self, port: int, times: int) -> list[float]:
        return requests(True, port, "/", os.environ["BENCH_KEY"], times)
"""


def requests(secure: bool, port: int, path: str, key: str, times: int) -> list[float]:
    """The same client runs in the cell and outside it."""
    import http.client
    import time

    connection = (http.client.HTTPSConnection if secure else http.client.HTTPConnection)("localhost", port)
    samples = []
    for _ in range(times + 1):
        started = time.perf_counter()
        connection.request("GET", path, headers={"Authorization": f"Bearer {key}"})
        if (answer := connection.getresponse().read()) != b"right":
            raise AssertionError(f"The server didn't get the key: {answer}")
        if not secure:  # nono's proxy hangs up after each response, without saying so.
            connection.close()
        samples.append((time.perf_counter() - started) * 1000)
    connection.close()
    return samples[1:]


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        answer = b"right" if self.headers["Authorization"] == f"Bearer {KEY}" else b"wrong"
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n" + answer)


@contextmanager
def api(authority_file: Path) -> Iterator[int]:
    (authority := trustme.CA()).cert_pem.write_to_path(authority_file)
    authority.issue_cert("localhost").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def rows() -> Iterator[Row]:
    with home_with(0) as home, api(authority := home / "ca.pem") as port, ExitStack() as exits:
        exits.enter_context(patch.dict(os.environ, BENCH_KEY=KEY, SSL_CERT_FILE=str(authority)))
        source = f"import os\nfrom cellhost import BaseCell\n{inspect.getsource(requests)}{CELL}"
        (home / "components" / "client.py").write_text(source)
        host = exits.enter_context(Host(home))
        host.grant("client", Grant(secrets={"BENCH_KEY": [f"localhost:{port}"]}))
        route = nono_py.RouteConfig("api", f"https://localhost:{port}", "env://BENCH_KEY", tls_ca=str(authority))
        nono = nono_py.start_proxy(nono_py.ProxyConfig(["localhost"], [route]))
        exits.callback(nono.shutdown)

        def confined() -> list[float]:
            result = host.call("client", {"port": port, "times": REQUESTS})
            expect(result.get("error"), None)
            return result["result"]

        direct, ours, theirs = alternate(
            lambda: requests(True, port, "/", KEY, REQUESTS),
            confined,
            lambda: requests(False, nono.port, "/api/", nono.env_vars()["NONO_PROXY_TOKEN"], REQUESTS),
        )
        base = statistics.median(direct)
        ours, theirs = ([sample - base for sample in samples] for samples in (ours, theirs))
        yield Row("time added to a keyed HTTPS request", ours, "nono-py", theirs, 1)
