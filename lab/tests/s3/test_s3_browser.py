"""Uploads by form, CORS, and a real browser that uses both."""

import base64
import hashlib
import hmac
import http.server
import json
import os
import queue
import signal
import subprocess
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from labkit import gateway

MIB = 1 << 20


def test_a_form_stores_its_file_and_labels(s3):
    tags = "<Tagging><TagSet><Tag><Key>a</Key><Value>b</Value></Tag></TagSet></Tagging>"
    fields = {"Content-Type": "text/x", "x-amz-meta-k": "é", "acl": "private", "tagging": tags}
    form = s3.form("lab", "in/${filename}", success_action_status="201", **fields)
    reply = s3.post("/lab", form | {"x-ignore-this": "1"}, b"\r\n--bound", "C:/dir/<a>.txt")
    assert (reply.status, reply.all("Key")) == (201, ["in/&lt;a&gt;.txt"])
    assert reply.headers["location"] == f"{s3.url}/lab/in/%3Ca%3E.txt"
    got = s3("GET", "/lab/in/<a>.txt")
    assert (got.body, got.headers["content-type"]) == (b"\r\n--bound", "text/x")
    assert got.headers["etag"] == reply.headers["etag"] and "x-amz-meta-k" in got.headers
    assert s3("GET", "/lab/in/<a>.txt?tagging").all("Value") == ["b"]


def test_the_policy_is_enforced(s3):
    conditions = [["content-length-range", 2, 4], ["starts-with", "$Content-Type", "image/"]]
    good = s3.form("lab", "in/a", *conditions) | {"Content-Type": "image/png"}
    wider = s3.form("lab", "", ["starts-with", "$Content-Type", ""])["policy"]
    s3("PUT", "/other").ok()
    for target, form, data, code in [
        ("/lab", good, b"1", "EntityTooSmall"),
        ("/lab", good, b"12345", "EntityTooLarge"),
        ("/other", good, b"123", "AccessDenied"),
        ("/other", good | {"bucket": "lab"}, b"123", "AccessDenied"),
        ("/lab", good | {"key": "out/a"}, b"123", "AccessDenied"),
        ("/lab", good | {"key": "in/a/../../b"}, b"123", "InvalidArgument"),
        ("/lab", good | {"KEY": "out/a"}, b"123", "InvalidArgument"),
        ("/lab", good | {"Content-Type": "image/png,text/html"}, b"123", "AccessDenied"),
        ("/lab", good | {"x-amz-meta-extra": "1"}, b"123", "AccessDenied"),
        ("/lab", good | {"x-amz-checksum-crc32": "AAAAAA=="}, b"123", "BadDigest"),
        ("/lab", good | {"policy": wider}, b"123", "SignatureDoesNotMatch"),
        ("/lab", good | {"x-ignore-a": "x" * 70_000}, b"", "MaxPostPreDataLengthExceededError"),
        ("/lab", s3.form("lab", "a", expiration="2020-01-01T00:00:00Z"), b"", "AccessDenied"),
        ("/lab", s3.form("lab", "a", acl="public-read"), b"", "NotImplemented"),
        ("/lab", {"key": "a"}, b"", "AccessDenied"),
        ("/lab/a", good, b"123", "MethodNotAllowed"),
    ]:
        assert s3.post(target, form, data).code == code, (target, form, data)
    assert [path for path in s3.root.glob("[lo]*/**/*") if path.is_file()] == []
    assert s3.post("/lab", good, b"123").status == 204


def test_a_form_may_be_signed_in_version_2_as_boto3_does_by_default(s3):
    conditions = [{"bucket": "lab"}, {"key": "a"}]
    document = json.dumps({"expiration": "2999-01-01T00:00:00Z", "conditions": conditions})
    policy = base64.b64encode(document.encode())
    form = {"key": "a", "AWSAccessKeyId": gateway.ACCESS, "policy": policy.decode()}
    for secret, status in ("wrong", 403), (gateway.SECRET, 204):
        signature = base64.b64encode(hmac.digest(secret.encode(), policy, "sha1")).decode()
        assert s3.post("/lab", form | {"signature": signature}, b"1").status == status


def test_a_form_is_not_held_in_memory(s3):
    data = os.urandom(MIB) * 96
    reply = s3.post("/lab", s3.form("lab", "a"), data).ok()
    assert reply.headers["etag"] == f'"{hashlib.md5(data).hexdigest()}"'
    headers = {"content-type": "multipart/form-data; boundary=never"}
    assert s3.send("POST", "/lab", data[: 2 * MIB], headers).status == 400
    assert s3.peak_memory() < 64 * MIB


def test_cors_answers_only_the_origins_that_were_named(serve, root):
    s3 = serve(root, "--cors", "https://app.example/", "--cors", "https://*.pages.example")
    for origin, is_allowed in [
        ("https://app.example", True),
        ("https://a.pages.example", True),
        ("https://app.example.other", False),
        ("http://app.example", False),
    ]:
        asked = {"access-control-request-method": "PUT", "access-control-request-headers": "x-a"}
        preflight = s3.send("OPTIONS", "/lab/a", b"", {"origin": origin, **asked})
        assert preflight.status == (200 if is_allowed else 403)
        assert preflight.headers["access-control-allow-headers"] == ("x-a" if is_allowed else None)
        unsigned = s3.send("GET", "/lab/a", b"", {"origin": origin})
        assert unsigned.status == 403
        for reply in preflight, unsigned, s3("PUT", "/lab/a", origin=origin):
            assert reply.headers["access-control-allow-origin"] == (origin if is_allowed else None)
            assert reply.headers["vary"] == "Origin"


PAGE = """<!doctype html><form method=post enctype=multipart/form-data></form><script>
const {put, form: {url, fields}, publicUrl} = %s;
const file = new File([new Uint8Array(3 << 20).map((_, at) => at %% 251)], "größe 1.bin");
(async () => {
    const headers = {"Content-Type": "image/png"};
    const etag = await fetch(put, {method: "PUT", body: file, headers})
        .then(reply => reply.headers.get("ETag"), () => "blocked");
    const size = await fetch(publicUrl).then(reply => reply.blob())
        .then(blob => blob.size, () => "blocked");
    await fetch("/fetched?" + new URLSearchParams({etag, size}));
    const form = document.forms[0], chosen = new DataTransfer();
    const add = input => form.append(Object.assign(document.createElement("input"), input));
    Object.entries(fields).forEach(([name, value]) => add({type: "hidden", name, value}));
    chosen.items.add(file);
    add({type: "file", name: "file", files: chosen.files});
    form.action = url;
    form.submit();
})();
</script>"""


@pytest.mark.parametrize("is_allowed", [True, False])
def test_a_real_browser_uploads_from_another_origin(serve, root, scratch, stack, is_allowed):
    visits, data = queue.Queue(), bytes(range(251)) * 12534

    class Site(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            if url.query:
                visits.put({name: value for name, [value] in parse_qs(url.query).items()})
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(page.encode() if url.path == "/" else b"")

    site = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site))
    origin = f"http://127.0.0.1:{site.server_port}"
    s3 = serve(root, "--public", "lab/put", "--cors", origin if is_allowed else "http://other")
    boto, back = s3.boto3(), {"success_action_redirect": f"{origin}/posted"}
    where = {"Bucket": "lab", "Key": "put", "ContentType": "image/png"}
    form = boto.generate_presigned_post("lab", "form/${filename}", dict(back), [back])
    put = boto.generate_presigned_url("put_object", where)
    page = PAGE % json.dumps({"put": put, "form": form, "publicUrl": f"{s3.url}/lab/put"})
    threading.Thread(target=site.serve_forever, daemon=True).start()
    stack.callback(site.shutdown)

    # No name resolves, so the browser reaches nothing but these two servers.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    flags += ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = [
        "chromium",
        *flags,
        "--remote-debugging-port=0",
        f"--user-data-dir={root}/.p",
        origin,
    ]
    env = {"PATH": os.environ["PATH"], "HOME": str(root), "TMPDIR": str(root)}
    browser = stack.enter_context(subprocess.Popen(command, env=env, start_new_session=True))
    stack.callback(os.killpg, browser.pid, signal.SIGKILL)

    fetched, posted = (visits.get(timeout=gateway.PATIENCE) for _ in range(2))
    data = data[: 3 * MIB]
    etag = f'"{hashlib.md5(data).hexdigest()}"'
    # A form needs no permission from CORS.
    assert posted == {"bucket": "lab", "key": "form/größe 1.bin", "etag": etag}
    assert (root / "lab" / posted["key"]).read_bytes() == data
    if is_allowed:
        assert fetched == {"etag": etag, "size": str(len(data))}
        assert (root / "lab/put").read_bytes() == data
    else:
        assert set(fetched.values()) == {"blocked"} and not (root / "lab/put").exists()
