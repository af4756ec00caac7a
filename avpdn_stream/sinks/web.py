"""Serves Starlette routes in the background, so that no other web site can read or post to them.

Import this module only when a server is wanted, since Starlette and uvicorn are slow to load.
"""

import ipaddress
import os
import socket
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Thread
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from avpdn_stream.core.errors import AvpdnError

_HEADERS = {  # Every reply gets these, unless its route has set its own.
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _refusal(request: Request, names: Collection[str] | None) -> str | None:
    headers, host = request.headers, request.headers.get("Host", "")
    try:  # A site that points its own name at this address would count as the same origin.
        if names is not None and (name := urlsplit(f"//{host}").hostname or "") not in names:
            ipaddress.ip_address(name)
    except ValueError:
        return "Use this machine's address or host name.\n"
    # Another port of the same host is "same-site". Off loopback, browsers send only the origin.
    marked = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    foreign = headers.get("Origin") not in (None, f"http://{host}", f"https://{host}")
    is_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    return "Other sites may not use this.\n" if (marked or foreign) and not is_link else None


def _guarded(app: ASGIApp, names: Collection[str] | None) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = _refusal(Request(scope), names)
        answer = PlainTextResponse(refusal, 403) if refusal else app
        with suppress(ClientDisconnect):
            await answer(scope, receive, send_with_headers)

    return guard


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()  # A viewer that has stopped reading must not delay us.
        await super().shutdown(sockets)


@contextmanager
def serving(address: str, routes: Sequence[BaseRoute], *, any_name: bool = False) -> Iterator[str]:
    """Listens on HOST:PORT and yields the URL. Port 0 takes a free one.

    The server answers to IP addresses and to this machine's own names. With `any_name`, one that
    is not on loopback answers to every name.
    """
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise AvpdnError(f"cannot listen on {address}: {cause}") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound_host, bound_port = listener.getsockname()[:2]
        own_name = socket.gethostname().lower()
        names = {"localhost", host.lower(), own_name, f"{own_name}.local"}
        open_to_all = any_name and not ipaddress.ip_address(bound_host).is_loopback
        config = uvicorn.Config(
            _guarded(Starlette(routes=routes), None if open_to_all else names),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        server = _Server(config)
        thread = Thread(target=server.run, args=([listener],), name="avpdn-web", daemon=True)
        thread.start()
        try:
            yield f"http://{host}:{bound_port}"
        finally:
            server.should_exit = True
            thread.join()
