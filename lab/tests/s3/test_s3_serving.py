"""Starting, configuring, watching and stopping the gateway."""

import json
import os
import ssl
import subprocess
import time

import pytest

from labkit import gateway, storage


def make_certificate(scratch):
    """Saved as on Windows, with a byte order mark and carriage returns."""
    files = scratch / "cert.pem", scratch / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    storage.run(*command.split(), *names)
    (scratch / "trusted.pem").write_text(files[0].read_text())
    for file in files:
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    return files


@pytest.fixture
def certificate(scratch):
    return make_certificate(scratch)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (".", 2, "keys are required"),
        (". --access a", 2, "keys are required"),
        (". --access a --keys k", 2, "or neither"),
        (". --keys k", 1, "cannot read 'k': No such"),
        (". --access a --secret s --public B", 2, "valid bucket name"),
        (". --access a --secret s --cors example.com", 2, "a scheme and a host"),
        (". --access a --secret s --domain a.example:80", 2, "without a scheme, a port"),
        (". --access a --secret s --file-mode 9", 2, "octal"),
        (". --access a --secret s --expire-uploads 7", 2, "s, m, h or d"),
        (". --access a --secret s --cert c", 2, "--key"),
        (". --access a --secret s --cert /dev/null --key /dev/null", 1, "no PEM certificate"),
        ("missing --access a --secret s", 1, "cannot serve 'missing': cannot open it: No such"),
        (". --access a --secret s --file-mode 400 --access-log log", 2, "600 to 777"),
    ],
)
def test_it_does_not_start_and_says_why(scratch, arguments, status, words):
    command = ["offcopy", "serve", "s3", "--listen", "127.0.0.1:0", *arguments.split()]
    env = {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, cwd=scratch, env=env, capture_output=True, text=True, timeout=99)
    assert done.returncode == status and words in done.stderr
    assert os.listdir(scratch) == []


def test_a_read_only_gateway_joins_and_changes_nothing(serve, s3):
    reader = serve(s3.root, "--read-only")
    etag = s3("PUT", "/lab/a", b"1").headers["etag"]
    assert reader("GET", "/lab/a").headers["etag"] == etag
    assert reader("PUT", "/lab/b").code == reader("DELETE", "/lab/a").code == "AccessDenied"


def test_a_filesystem_without_xattrs_may_only_be_read(serve, scratch, stack):
    point = scratch / "ramfs"
    root = stack.enter_context(storage.mounted(point, "mount", "-t", "ramfs", "ramfs", point))
    with pytest.raises(RuntimeError, match="no user extended attributes"):
        serve(root)
    (root / "lab/a").write_text("1")
    assert serve(root, "--read-only")("GET", "/lab/a").body == b"1"


def test_tls_with_the_trailers_that_boto3_then_sends(serve, root, certificate, scratch):
    s3 = serve(root, "--cert", certificate[0], "--key", certificate[1])
    boto, data = s3.boto3(scratch / "trusted.pem"), os.urandom(20 << 20)
    (scratch / "file").write_bytes(data)
    boto.upload_file(scratch / "file", "lab", "a")
    assert boto.get_object(Bucket="lab", Key="a")["Body"].read() == data


def test_a_renewed_certificate_is_used_and_a_broken_one_is_not(serve, root, certificate, scratch):
    s3 = serve(root, "--cert", certificate[0], "--key", certificate[1])

    def is_newest():
        served = ssl.get_server_certificate(("127.0.0.1", s3.port))
        return served == (scratch / "trusted.pem").read_text()

    assert is_newest()
    make_certificate(scratch)
    gateway.until(is_newest)
    certificate[1].write_text("no key")
    gateway.until(lambda: "no unencrypted PEM private key" in s3.log.read_text())
    assert is_newest()


def test_a_directory_that_cannot_be_a_bucket_gets_a_warning(serve, root):
    for name in "My Photos", "ab", "lost+found", "fine":
        (root / name).mkdir()
    s3 = serve(root)
    assert s3("GET", "/").all("Name") == ["fine", "lab"]
    warnings = [line for line in s3.log.read_text().splitlines() if "is not served" in line]
    assert [line.split('"')[1] for line in warnings] == ["My Photos", "ab"]


def test_region_and_modes(serve, root):
    s3 = serve(root, "--region", "eu-lab-1", "--file-mode", "640", "--dir-mode", "770")
    assert b">eu-lab-1<" in s3("GET", "/lab?location").body
    s3("PUT", "/new").ok()
    s3("PUT", "/new/a/put").ok()
    upload = s3.begin("/new/a/joined")
    s3.complete(upload, {1: s3.part(upload, 1, b"1")}).ok()
    names = ["new", "new/a", "new/a/put", "new/a/joined"]
    assert [(root / name).stat().st_mode & 0o777 for name in names] == [0o770] * 2 + [0o640] * 2


def test_the_log_the_metrics_and_the_health_check(serve, root, scratch):
    s3 = serve(root, "--access-log", scratch / "log")
    s3("PUT", '/lab/a"\n', b"12345").ok()
    s3("GET", "/lab/none")
    put, get = map(json.loads, (scratch / "log").read_text().splitlines())
    assert (put["operation"], put["path"], put["received"]) == ("PutObject", "/lab/a%22%0A", 5)
    assert (get["status"], get["error"]) == (404, "NoSuchKey")
    assert s3.metric('requests_total{operation="GetObject",status="404"}') == 1
    assert s3.send("GET", "/_health", b"", {}).status == 200
    storage.run("rm", "-r", root / "lab")
    (root / "served").mkdir()
    doomed = serve(root / "served")
    storage.run("rm", "-r", root / "served")
    assert doomed.send("GET", "/_health", b"", {}).status == 503


def test_sigterm_lets_a_request_finish(s3):
    with s3.connect() as idle, s3.connect() as busy:
        fields = {"content-length": "4", "expect": "100-continue"}
        busy.sendall(s3.head_bytes("PUT", "/lab/a", fields))
        assert b"100 Continue" in busy.recv(100)
        s3.process.terminate()
        assert idle.recv(1) == b""
        busy.sendall(b"last")
        assert b" 200 " in busy.recv(1000)
    assert s3.process.wait(gateway.PATIENCE) == 0
    assert (s3.root / "lab/a").read_bytes() == b"last"


def test_only_abandoned_uploads_expire(serve, root):
    with gateway.offcopy(root) as first:
        first("PUT", "/lab").ok()
        old, new = first.begin("/lab/old"), first.begin("/lab/new")
    os.utime(root / f"lab/.offcopy-s3/upload-{old.split('=')[1]}/log", (0, time.time() - 7200))
    s3 = serve(root, "--expire-uploads", "1h")
    gateway.until(lambda: s3.metric("expired_uploads_total") == 1)
    assert s3("GET", old).code == "NoSuchUpload" and s3("GET", new).status == 200


def test_a_root_from_versitygw_keeps_its_etags_and_metadata(serve, root):
    (root / "lab/.sgwtmp/multipart").mkdir(parents=True)
    (root / "lab/.sgwtmp/leftover").touch()
    file = root / "lab/a"
    file.write_text("1")
    os.utime(file, (0, time.time() - 5))
    stored = {"etag": '"abc-3"', "content-type": "text/x", "metadata": '{"k":"v"}'}
    for name, value in stored.items():
        os.setxattr(file, f"user.{name}", value.encode())
    os.setxattr(root / "lab", "user.policy", b"{}")
    s3 = serve(root)
    got = s3("GET", "/lab/a").headers
    assert (got["etag"], got["content-type"], got["x-amz-meta-k"]) == ('"abc-3"', "text/x", "v")
    assert s3("GET", "/lab").all("Key") == ["a"]
    assert "bucket lab has a policy" in s3.log.read_text()
    file.write_text("2")
    assert s3("GET", "/lab/a").headers["etag"] != '"abc-3"'
