"""A small HTTP server whose replies no other web site can read."""

import ipaddress
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from avpdn_stream.core.errors import AvpdnError


class Reply(NamedTuple):
    body: bytes
    content_type: str = "text/plain"
    status: int = 200


Routes = dict[str, Callable[[dict[str, str]], Reply]]

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Server(ThreadingTCPServer):
    allow_reuse_address = os.name != "nt"

    def __init__(self, host: str, port: int, routes: Routes, any_name: bool) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.routes, self.connections = routes, set[socket.socket]()
        super().__init__((host, port), _Handler)
        bound = ipaddress.ip_address(str(self.server_address[0]))
        self.any_name = any_name and not bound.is_loopback
        own_name = socket.gethostname().lower()
        self.names = {"localhost", host.lower(), own_name, f"{own_name}.local"}

    def answers_to(self, host_header: str) -> bool:
        """A site that points its own name at this address would otherwise count as same-origin."""
        try:
            name = urlsplit(f"//{host_header}").hostname or ""
            return self.any_name or name in self.names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a viewer that left is no error
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    timeout = 20
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        from_elsewhere = self.headers["Sec-Fetch-Site"] in ("cross-site", "same-site")
        if not self.server.answers_to(self.headers["Host"] or ""):
            reply = Reply(b"Use this machine's address or host name.\n", status=403)
        elif from_elsewhere and self.headers["Sec-Fetch-Dest"] != "document":  # links are fine
            reply = Reply(b"Other sites may not read this.\n", status=403)
        elif url.path in self.server.routes:
            reply = self.server.routes[url.path](dict(parse_qsl(url.query)))
        else:
            reply = Reply(b"Not found.\n", status=404)
        self.send_response(reply.status)
        own = {"Content-Type": reply.content_type, "Content-Length": str(len(reply.body))}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, format: str, *args: Any) -> None: ...


@contextmanager
def serving(address: str, routes: Routes, *, any_name: bool = False) -> Iterator[str]:
    """Yields the server's URL. With `any_name`, a server off loopback answers to any host name."""
    host, _, port = address.rpartition(":")
    try:
        server = _Server(host.strip("[]"), int(port), routes, any_name)
    except OSError as error:
        raise AvpdnError(f"cannot listen on {address}: {error.strerror}") from error
    thread = Thread(target=server.serve_forever, args=(0.1,), name="avpdn-web", daemon=True)
    thread.start()
    try:
        yield f"http://{host}:{server.server_address[1]}"
    finally:
        server.shutdown()
        for connection in list(server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        server.server_close()
        thread.join()
