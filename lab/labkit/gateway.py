"""S3 gateways on the loopback, and a small client that sends exactly what it is told."""

import base64
import contextlib
import copy
import hashlib
import hmac
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote

ACCESS, SECRET, REGION = "lab-access", "lab-secret", "us-east-1"
# With these, no client looks for keys or a region anywhere else.
CLIENT_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": ACCESS,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
# Seconds, on a machine that is busy with other things.
PATIENCE = 300
# After these seconds a connection is opened anew, well before a gateway would drop it.
LONGEST_IDLE = 30


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def all(self, element: str) -> list[str]:
        return re.findall(f"<{element}>(.*?)</{element}>", self.body.decode(), re.DOTALL)

    @property
    def code(self) -> str:
        return "".join(self.all("Code")[:1])

    def ok(self) -> "Reply":
        if self.status >= 300:
            raise RuntimeError(f"{self.status}: {self.body.decode()}")
        return self


def until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


def write_keys(file: Path, keys: Mapping[str, Mapping[str, str]], **users: str) -> Path:
    """Writes a file for --keys. Each key's secret is its name followed by `-secret`."""
    text = ""
    for access, rules in keys.items():
        allow = ", ".join(f'{json.dumps(place)} = "{right}"' for place, right in rules.items())
        text += f'[[key]]\naccess = "{access}"\nsecret = "{access}-secret"\nallow = {{{allow}}}\n'
        text += f'user = "{users[access]}"\n' if access in users else ""
    file.touch(0o600)
    file.write_text(text)
    return file


def signature(date: str, kind: str, *lines: str, secret: str = SECRET, region: str = REGION) -> str:
    scope = [date[:8], region, "s3", "aws4_request"]
    key = f"AWS4{secret}".encode()
    for text in [*scope, "\n".join([kind, date, "/".join(scope), *lines])]:
        key = hmac.digest(key, text.encode(), "sha256")
    return key.hex()


class Client:
    """Each thread has a connection of its own. A target is a path and a query, not yet encoded."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.host, self.region = f"127.0.0.1:{port}", REGION
        self.access: str | None = ACCESS
        self.secret = SECRET
        self._local = threading.local()

    def using(self, **changes: str | None) -> "Client":
        """A client with another `host` header, `region`, `access` or `secret`."""
        other = copy.copy(self)
        vars(other).update(changes, _local=threading.local())
        return other

    def as_key(self, access: str | None) -> "Client":
        """A client with a key from `write_keys`, or with none."""
        return self.using(access=access, secret=f"{access}-secret")

    def sign(
        self, method: str, target: str, headers: Mapping[str, str]
    ) -> tuple[str, dict[str, str]]:
        path, _, query = target.partition("?")
        pairs = sorted(parse_qsl(query, keep_blank_values=True))
        path, query = quote(path), "&".join(f"{k}={quote(v, safe='')}" for k, v in pairs)
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        target = path + (f"?{query}" if query else "")
        if self.access is None:
            return target, {"host": self.host, **headers}
        sent = {"host": self.host, "x-amz-date": date}
        sent |= {"x-amz-content-sha256": "UNSIGNED-PAYLOAD", **headers}
        names = sorted(sent)
        fields = "".join(f"{name}:{sent[name]}\n" for name in names)
        lines = [method, path, query, fields, ";".join(names), sent["x-amz-content-sha256"]]
        digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        signed = signature(date, "AWS4-HMAC-SHA256", digest, secret=self.secret, region=self.region)
        sent["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.access}/{date[:8]}/{self.region}/s3/aws4_request, "
            f"SignedHeaders={lines[4]}, Signature={signed}"
        )
        return target, sent

    def presign(self, method: str, path: str, **parameters: str) -> str:
        """A presigned target with further parameters in its query."""
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        parameters |= {
            "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
            "X-Amz-Credential": f"{self.access}/{date[:8]}/{self.region}/s3/aws4_request",
            "X-Amz-Date": date,
            "X-Amz-Expires": "3600",
            "X-Amz-SignedHeaders": "host",
        }
        query = "&".join(f"{k}={quote(v, safe='')}" for k, v in sorted(parameters.items()))
        lines = [method, quote(path), query, f"host:{self.host}\n", "host", "UNSIGNED-PAYLOAD"]
        digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        signed = signature(date, "AWS4-HMAC-SHA256", digest, secret=self.secret, region=self.region)
        return f"{quote(path)}?{query}&X-Amz-Signature={signed}"

    def form(self, bucket: str, key: str, *conditions: object, **fields: str) -> dict[str, str]:
        """The signed fields of a form. Its policy allows just these, and what `conditions` do."""
        if self.access is None:
            return {"key": key, **fields}
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = [date[:8], self.region, "s3", "aws4_request"]
        expiration = fields.pop("expiration", "2999-01-01T00:00:00Z")
        fields |= {"x-amz-algorithm": "AWS4-HMAC-SHA256", "x-amz-date": date}
        fields |= {"x-amz-credential": "/".join([self.access, *scope])}
        exact = [{name: value} for name, value in {"bucket": bucket, **fields}.items()]
        prefix = ["starts-with", "$key", key.removesuffix("${filename}")]
        document = {"expiration": expiration, "conditions": [*exact, prefix, *conditions]}
        policy, signed = base64.b64encode(json.dumps(document).encode()).decode(), b"AWS4"
        signed += self.secret.encode()
        for text in [*scope, policy]:
            signed = hmac.digest(signed, text.encode(), "sha256")
        return {"key": key, **fields, "policy": policy, "x-amz-signature": signed.hex()}

    def post(self, target: str, fields: Mapping[str, str], data: bytes, name: str = "f") -> Reply:
        """Sends a form with a file of this name."""
        start = "--boundary\r\nContent-Disposition: form-data; name="
        text = "".join(f'{start}"{field}"\r\n\r\n{value}\r\n' for field, value in fields.items())
        body = f'{text}{start}"file"; filename="{name}"\r\n\r\n'.encode() + data
        headers = {"host": self.host, "content-type": "multipart/form-data; boundary=boundary"}
        return self.send("POST", target, body + b"\r\n--boundary--\r\n", headers)

    def head_bytes(self, method: str, target: str, headers: Mapping[str, str]) -> bytes:
        """A signed request up to its body, for a plain socket."""
        target, sent = self.sign(method, target, headers)
        fields = "".join(f"{name}: {value}\r\n" for name, value in sent.items())
        return f"{method} {target} HTTP/1.1\r\n{fields}\r\n".encode()

    def connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def send(
        self, method: str, target: str, body: bytes | memoryview, headers: Mapping[str, str]
    ) -> Reply:
        """Sends a request as it is, without signing it."""
        connection = self._local.__dict__.pop("connection", None)
        if connection and time.monotonic() - self._local.used > LONGEST_IDLE:
            connection.close()
        connection = connection or http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)
        connection.request(method, target, body, headers)
        response = connection.getresponse()
        reply = Reply(response.status, response.headers, response.read())
        self._local.connection, self._local.used = connection, time.monotonic()
        return reply

    def __call__(
        self, method: str, target: str, body: bytes | memoryview = b"", **headers: str
    ) -> Reply:
        """In the names of headers, `_` stands for `-`."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        target, sent = self.sign(method, target, named)
        return self.send(method, target, body, sent)

    def start_put(self, target: str, length: int) -> socket.socket:
        """Sends a PUT's headers, and waits until the gateway is ready for its body."""
        connection, fields = self.connect(), {"content-length": str(length)}
        connection.sendall(self.head_bytes("PUT", target, fields | {"expect": "100-continue"}))
        if b"100 Continue" not in (reply := connection.recv(1000)):
            raise RuntimeError(reply)
        return connection

    def begin(self, path: str) -> str:
        """Starts a multipart upload, and returns the target that names it."""
        return f"{path}?uploadId={self('POST', f'{path}?uploads').ok().all('UploadId')[0]}"

    def part(self, upload: str, number: int, body: bytes | memoryview) -> str:
        return self("PUT", f"{upload}&partNumber={number}", body).ok().headers["etag"]

    def copy_part(self, upload: str, number: int, source: str, start: int, end: int) -> str:
        where = {"x_amz_copy_source": source, "x_amz_copy_source_range": f"bytes={start}-{end - 1}"}
        return self("PUT", f"{upload}&partNumber={number}", b"", **where).ok().all("ETag")[0]

    def complete(self, upload: str, etags: Mapping[int, str], **headers: str) -> Reply:
        parts = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
            for number, etag in sorted(etags.items())
        )
        xml = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"
        return self("POST", upload, xml.encode(), **headers)

    def boto3(self, certificate: Path | None = None) -> Any:
        import boto3  # type: ignore
        from botocore.config import Config  # type: ignore

        os.environ.update(CLIENT_ENVIRONMENT)
        config = Config(
            signature_version="s3v4",
            proxies={},
            read_timeout=PATIENCE,
            retries={"total_max_attempts": 1},
        )
        return boto3.client(
            "s3",
            endpoint_url=self.url.replace("http", "https") if certificate else self.url,
            aws_access_key_id=self.access,
            aws_secret_access_key=self.secret,
            verify=certificate and str(certificate),
            config=config,
        )


class Gateway(Client):
    def __init__(self, port: int, process: subprocess.Popen[bytes], root: Path, log: Path) -> None:
        super().__init__(port)
        self.process, self.root, self.log = process, root, log

    def metric(self, name: str) -> float:
        lines = self.send("GET", "/_metrics", b"", {}).ok().body.decode().splitlines()
        return next(
            float(line.split()[-1]) for line in lines if line.startswith(f"offcopy_s3_{name} ")
        )

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10


@contextlib.contextmanager
def started(
    command: list[str | Path], environment: Mapping[str, str]
) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    keys = {"ROOT_ACCESS_KEY_ID": ACCESS, "ROOT_SECRET_ACCESS_KEY": SECRET}
    env = {"PATH": os.environ["PATH"], "AWS_EC2_METADATA_DISABLED": "true", **keys, **environment}
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        try:
            yield process, Path(log.name)
        finally:
            process.kill()
            process.wait()


def while_starting(process: subprocess.Popen[bytes], log: Path) -> Iterator[None]:
    while process.poll() is None:
        yield
        time.sleep(0.005)
    raise RuntimeError(f"the gateway ended with {process.returncode}: {log.read_text()}")


@contextlib.contextmanager
def offcopy(
    root: Path,
    *flags: str | Path,
    environment: Mapping[str, str] | None = None,
    program: Sequence[str] = ("offcopy",),
) -> Iterator[Gateway]:
    command: list[str | Path] = [*program, "serve", "s3", root, "--listen", "127.0.0.1:0", *flags]
    with started(command, environment or {}) as (process, log):
        for _ in while_starting(process, log):
            if port := re.search(r"://127\.0\.0\.1:(\d+)\n", log.read_text()):
                yield Gateway(int(port[1]), process, root, log)
                return


@contextlib.contextmanager
def versitygw(root: Path) -> Iterator[Gateway]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command: list[str | Path] = ["versitygw", "--port", f"127.0.0.1:{port}", "--quiet"]
    with started([*command, "--keep-alive", "posix", root], {}) as (process, log):
        gateway = Gateway(port, process, root, log)
        for _ in while_starting(process, log):
            with contextlib.suppress(ConnectionRefusedError), gateway.connect():
                break
        yield gateway
