"""The guards of the server that the live view, the metrics and the review page share."""

import socket
import subprocess
import sys
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from starlette.responses import Response
from starlette.routing import Route

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.sinks.web import serving

EVERY_BYTE = bytes(range(256))


async def echo(request):
    return Response(await request.body() or EVERY_BYTE, media_type="application/octet-stream")


ROUTES = [
    Route("/", echo, methods=["GET", "POST"]),
    Route("/large", lambda _: Response(bytes(20_000_000))),
]


@pytest.fixture(scope="module")
def address():
    with serving("127.0.0.1:0", ROUTES, any_name=True) as url:
        yield urlsplit(url).netloc


def ask(address, method, headers, path="/"):
    connection = HTTPConnection(address, timeout=60)
    try:
        connection.request(method, path, EVERY_BYTE if method == "POST" else None, headers)
        reply = connection.getresponse()
        return reply.status, reply.headers, reply.read()
    finally:
        connection.close()


LINK = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {}, 200),
        ("POST", {}, 200),
        ("POST", {"Origin": "http://{address}", "Sec-Fetch-Site": "same-origin"}, 200),
        ("POST", {"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # A tunnel.
        ("GET", {"Host": "[::1]:80"}, 200),
        ("GET", {"Host": socket.gethostname()}, 200),
        ("GET", LINK, 200),
        ("POST", LINK, 403),  # A form on another site.
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("POST", {"Sec-Fetch-Site": "same-site"}, 403),
        ("POST", {"Origin": "http://127.0.0.1:1"}, 403),
        ("POST", {"Origin": "https://other.example"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("GET", {"Host": "rebound.example"}, 403),
        ("POST", {"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
    ],
)
def test_who_is_answered(address, method, headers, status):
    headers = {name: value.format(address=address) for name, value in headers.items()}
    found, _, body = ask(address, method, headers)
    assert (found, body == EVERY_BYTE) == (status, status == 200)


@pytest.mark.parametrize("path", ["/", "/absent"])
def test_no_reply_is_stored_or_framed(address, path):
    _, headers, _ = ask(address, "GET", {}, path)
    assert headers["Cache-Control"] == "no-store"
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert headers["X-Content-Type-Options"] == "nosniff"


def test_a_port_in_use_is_named(address):
    message = f"^cannot listen on {address}: Address already in use$"
    with pytest.raises(AvpdnError, match=message), serving(address, ROUTES):
        pass


def test_stalled_clients_do_not_hold_up_the_stop_or_the_port(caplog):
    threads = set(threading.enumerate())
    with socket.socket() as idle, socket.socket() as reader, socket.socket() as poster:
        with serving("127.0.0.1:0", ROUTES) as url:
            for client in (idle, poster, reader):
                client.connect(("127.0.0.1", urlsplit(url).port))
            poster.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
            reader.sendall(b"GET /large HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert reader.recv(12) == b"HTTP/1.1 200"
        with serving(urlsplit(url).netloc, ROUTES):
            pass
    assert not caplog.records
    assert not any(thread.name == "avpdn-web" for thread in set(threading.enumerate()) - threads)


def test_a_run_without_a_server_does_not_load_one():
    loaded = "import sys, avpdn_stream.pipeline; print({'starlette', 'uvicorn'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", loaded], text=True) == "set()\n"
