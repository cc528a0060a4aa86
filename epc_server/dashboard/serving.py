"""A small read-only web server, on threads of its own."""

import errno
import socket
import socketserver
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from epc_server.dashboard.access import load_token, names_loopback, shows_token
from epc_server.dashboard.live import LiveState
from epc_server.folder.dashboard_settings import USUAL_PORT, DashboardSettings
from epc_server.folder.fleet import Fleet
from epc_server.report.page import WEB as SHARED
from fleetlink.errors import UserError
from fleetlink.io.tls import tls_context

MAX_CONNECTIONS = 32  # each has a thread; a browser opens at most six
_OWN = Path(__file__).parent / "web"
_FILES = {
    "/": _OWN / "index.html",
    **{f"/{name}": _OWN / name for name in ("dashboard.css", "dashboard.js", "cars.js")},
    **{f"/{name}": SHARED / name for name in ("style.css", "dom.js", "charts.js", "map.js", "story.js")},
    **{f"/{path.name}": path for path in SHARED.glob("vendor/*.js")},
}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@contextmanager
def serve_dashboard(
    fleet: Fleet, settings: DashboardSettings, state: LiveState | None = None
) -> Iterator[dict[str, str]]:
    """Yields the `url` and, if one is needed, the `token_file`."""
    exposed, token_file = not settings.address.is_loopback, fleet.keys / "dashboard.token"
    token = load_token(token_file) if exposed or settings.require_token else None
    tls = tls_context(fleet.broker, server=True) if exposed else None
    if tls is not None:
        tls.verify_mode = ssl.CERT_NONE  # a browser shows the token, not a certificate
    with closing(state or LiveState(fleet)) as shown, _Server(settings, shown, token, tls) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.2,), name="dashboard", daemon=True)
        thread.start()
        host = f"[{settings.address}]" if settings.address.version == 6 else settings.address
        url = f"{'https' if tls else 'http'}://{host}:{server.server_address[1]}/"
        try:
            yield {"url": url} | ({"token_file": str(token_file)} if token else {})
        finally:
            server.shutdown()
            thread.join()


class _Server(socketserver.ThreadingTCPServer):
    """Not `HTTPServer`, which asks DNS for its own name, and waits for that when offline."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(
        self, settings: DashboardSettings, state: LiveState, token: bytes | None, tls: ssl.SSLContext | None
    ) -> None:
        self.state, self.token, self._tls = state, token, tls
        self._connections = threading.Semaphore(MAX_CONNECTIONS)
        self.address_family = socket.AF_INET6 if settings.address.version == 6 else socket.AF_INET
        for port in (USUAL_PORT, 0) if settings.port is None else (settings.port,):
            try:
                super().__init__((str(settings.address), port), _Handler)
                return
            except OSError as error:
                if settings.port is not None or error.errno != errno.EADDRINUSE or port == 0:
                    raise UserError(
                        f"the dashboard cannot listen on {settings.address} port {port}: {error.strerror}. "
                        "Change dashboard.port or dashboard.bind."
                    ) from None

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = self.socket.accept()
        if self._tls is not None:  # the handshake comes with the first read, on the connection's thread
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, address

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connections.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._connections.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # a client that left, or spoke no TLS
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        token = self.server.token
        if token is None and not names_loopback(self.headers.get("Host", "")):
            advice = "Open it as localhost or 127.0.0.1. Behind a proxy, set dashboard.require_token."
            self._answer(advice, status=HTTPStatus.FORBIDDEN)
        elif token is not None and not shows_token(self.headers.get("Authorization", ""), token):
            advice = "The password is the token in the fleet's keys/dashboard.token. Any user name will do."
            self._answer(advice, status=HTTPStatus.UNAUTHORIZED)
        else:
            self._route(*self.path.partition("?")[::2])

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each poll would bury the EPC's own."""

    def _route(self, path: str, query: str) -> None:
        if path in _FILES:
            return self._answer(_FILES[path].read_bytes(), _TYPES[_FILES[path].suffix])
        if path not in ("/state.json", "/metrics", "/car.json"):
            return self._answer(
                "There are /, /state.json, /car.json?name=NAME and /metrics.", status=HTTPStatus.NOT_FOUND
            )
        return self._answer(*self.server.state.answer(path, dict(parse_qsl(query))))

    def _answer(
        self, body: bytes | str, kind: str = "text/plain", status: HTTPStatus = HTTPStatus.OK
    ) -> None:
        content = f"{body}\n".encode() if isinstance(body, str) else body
        headers = _HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(content))}
        if status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="fleet dashboard"'
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
