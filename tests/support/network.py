"""Servers on loopback for the tests of `hosts`, `sockets` and `secrets`."""

import contextlib
import shlex
import socketserver
import threading


@contextlib.contextmanager
def serving(server):
    server.daemon_threads = True
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


class Echo(socketserver.StreamRequestHandler):
    """Sends back all that it got, once the client has finished sending."""

    def handle(self):
        with contextlib.suppress(OSError):
            self.wfile.write(self.rfile.read())


class TcpServer(socketserver.ThreadingTCPServer):
    request_queue_size = 128


def flags_in(result):
    """The flags of the `cellhost grant` line that a refusal gives."""
    assert result["error_type"] == "denied", result
    return shlex.split(result["error"].partition("the user can run: ")[2])[3:-2]
