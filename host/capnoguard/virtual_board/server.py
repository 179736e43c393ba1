"""The panel's HTTP server, which listens on the loopback interface only.

GET /          the page
GET /events    server-sent events: one `setup` event, and then the board's output
POST /control  one message of `controls`
"""

import contextlib
import errno
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import msgspec

from capnoguard.errors import InputError
from capnoguard.rig.pacing import Pacer
from capnoguard.virtual_board.board import VirtualBoard
from capnoguard.virtual_board.feed import MAX_LOG_ENTRIES, WAVEFORM_WINDOW_S

_LOOPBACK_ADDRESS = "127.0.0.1"
_LOOPBACK_NAMES = (_LOOPBACK_ADDRESS, "localhost")
_PAGE_PATH = Path(__file__).with_name("panel.html")
_MAX_CONTROL_BYTES = 4096
_KEEPALIVE_INTERVAL_S = 0.5
_SOCKET_TIMEOUT_S = 10
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
        "img-src data:; connect-src 'self'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class PanelServer(ThreadingHTTPServer):
    """Serves the panel of `board` on `http_port`, or on a free port if that is 0.

    `description` is displayed in the page's header.
    """

    def __init__(self, board: VirtualBoard, pacer: Pacer, description: str, http_port: int) -> None:
        self.board = board
        self.pacer = pacer
        self.description = description
        self.is_closing = threading.Event()
        try:
            super().__init__((_LOOPBACK_ADDRESS, http_port), _RequestHandler)
        except OSError as error:
            cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error})"
            raise InputError(f"--http-port {http_port} {cause}; choose another") from error
        self.url = f"http://{_LOOPBACK_ADDRESS}:{self.server_port}"

    def server_close(self) -> None:
        self.is_closing.set()
        super().server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    server: PanelServer
    timeout = _SOCKET_TIMEOUT_S
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, TimeoutError):  # the browser has disconnected
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log."""

    def parse_request(self) -> bool:
        """Parse the headers, and reject a request that another site could have caused."""
        if not super().parse_request():
            return False
        # A site that rebinds its own name to the loopback address still sends that name as Host.
        host = self.headers.get("Host", "")
        if host.partition(":")[0] not in _LOOPBACK_NAMES:
            self._send_text(HTTPStatus.FORBIDDEN, f"Host must be {' or '.join(_LOOPBACK_NAMES)}")
            return False
        own_origin = f"http://{host}"
        is_same_origin = self.headers.get("Origin", own_origin) == own_origin
        # A browser omits Origin from some GET requests, but not Sec-Fetch-Site.
        is_same_site = self.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        if not (is_same_origin and is_same_site):
            message = f"requests from other origins are rejected; open {own_origin} directly"
            self._send_text(HTTPStatus.FORBIDDEN, message)
            return False
        return True

    def do_GET(self) -> None:
        if self.path == "/":
            self._send_headers(HTTPStatus.OK, "text/html")
            self.wfile.write(_PAGE_PATH.read_bytes())
        elif self.path == "/events":
            self._stream_events()
        else:
            self._send_text(HTTPStatus.NOT_FOUND, "GET accepts only / and /events")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self.path != "/control":
            self._send_text(HTTPStatus.NOT_FOUND, "POST accepts only /control")
        elif self.headers.get_content_type() != "application/json":
            self._send_text(
                HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json"
            )
        elif not length.isdecimal() or float(length) > _MAX_CONTROL_BYTES:
            self._send_text(
                HTTPStatus.BAD_REQUEST, f"Content-Length must be 0 to {_MAX_CONTROL_BYTES}"
            )
        else:
            self._submit_control(self.rfile.read(int(length)))

    def _submit_control(self, body: bytes) -> None:
        try:
            self.server.board.submit_control(msgspec.json.decode(body))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InputError) as error:
            self._send_text(HTTPStatus.BAD_REQUEST, str(error))
        else:
            self._send_text(HTTPStatus.ACCEPTED, "")

    def _stream_events(self) -> None:
        server = self.server
        self._send_headers(HTTPStatus.OK, "text/event-stream")
        self._send_event("setup", self._get_setup())
        frame_number = 0
        try:
            while not server.is_closing.is_set():
                update = server.board.feed.wait_for_update(frame_number, _KEEPALIVE_INTERVAL_S)
                frame_number = update["frame"]
                self._send_event("update", update | {"slow_speed": server.pacer.get_slow_speed()})
        finally:
            server.board.release_buttons()  # a page that has closed cannot release them

    def _get_setup(self) -> dict[str, Any]:
        board = self.server.board
        return {
            "description": self.server.description,
            "console": board.port.path,
            "sample_rate_hz": board.stimulus.emulator.RATE_HZ,
            "waveform_window_s": WAVEFORM_WINDOW_S,
            "max_log_entries": MAX_LOG_ENTRIES,
            "faults": board.stimulus.list_faults(),
            "scenarios": {name: each.description for name, each in board.scenarios.items()},
        }

    def _send_event(self, name: str, data: object) -> None:
        self.wfile.write(b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode(data)))

    def _send_text(self, status: HTTPStatus, text: str) -> None:
        self._send_headers(status, "text/plain")
        self.wfile.write(text.encode())

    def _send_headers(self, status: HTTPStatus, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        for name, value in _SECURITY_HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
