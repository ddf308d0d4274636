"""A proxy on the loopback that notes each request to an S3 server, and can spoil it."""

import contextlib
import http.client
import http.server
import ssl
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from labkit.gateway import PATIENCE


@dataclass
class Answer:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    # If set, the connection ends after so many bytes of the body.
    cut_at: int | None = None


@dataclass
class Exchange:
    """One request. The names of headers are in lower case."""

    method: str
    target: str
    headers: dict[str, str]
    body: bytes
    port: int
    # The server's, if the request has reached it.
    status: int | None = None

    @property
    def key(self) -> str:
        return unquote(urlsplit(self.target).path).lstrip("/").partition("/")[2]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def is_listing(self) -> bool:
        return "list-type" in self.query

    def forward(self) -> Answer:
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)
        ) as server:
            sent = {name: value for name, value in self.headers.items() if name != "expect"}
            parts = urlsplit(self.target)
            server.request(self.method, f"{parts.path}?{parts.query}".rstrip("?"), self.body, sent)
            response = server.getresponse()
            self.status = response.status
            headers = {name.lower(): value for name, value in response.getheaders()}
            return Answer(response.status, headers, response.read())


def refusal(status: int, code: str, message: str = "injected") -> Answer:
    return Answer(
        status, {}, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
    )


class Proxy(http.server.ThreadingHTTPServer):
    """`rule` answers each request, or with `None` drops its connection."""

    request_queue_size = 1024

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.port, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.seen: list[Exchange] = []
        self.rule: Callable[[Exchange], Answer | None] = Exchange.forward
        # A rule that stalls waits for this.
        self.closing = threading.Event()

    def take(self) -> list[Exchange]:
        seen, self.seen = self.seen, []
        return seen

    def handle_error(self, *arguments: Any) -> None:
        """Clients that are killed break their connections."""


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def relay(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(length := int(headers.get("content-length", 0)))
        exchange = Exchange(self.command, self.path, headers, body, self.server.port)
        self.server.seen.append(exchange)
        answer = self.server.rule(exchange) if len(body) == length else None
        exchange.body = b""
        self.close_connection = answer is None or answer.cut_at is not None
        if answer is None:
            return
        self.send_response_only(answer.status)
        if self.command != "HEAD":
            answer.headers["content-length"] = str(len(answer.body))
        for name, value in answer.headers.items():
            if name not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else answer.body[: answer.cut_at])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *arguments: Any) -> None:
        pass


@contextlib.contextmanager
def proxy(port: int, pem: Path | None = None) -> Iterator[Proxy]:
    """With `pem`, a certificate and its key, it speaks TLS."""
    with Proxy(port) as server:
        if pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem)
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
