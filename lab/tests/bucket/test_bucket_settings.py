"""Finding the service and the keys as the AWS CLI does, and saying what is wrong with them."""

import json
import os
from pathlib import Path

import pytest

from labkit.buckets import free_ports
from labkit.gateway import ACCESS, SECRET
from labkit.proxy import Answer, proxy, refusal
from labkit.storage import run
from labkit.trees import write

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
EXPIRATION = "2999-01-01T00:00:00Z"


@pytest.fixture(autouse=True)
def source(room):
    for number in range(20):
        write(f"src/{number}")


def one_line(bucket, *words, **changes):
    done = bucket.run("sync", "src", *(words or [bucket.url]), **changes)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
    assert SECRET not in done.stderr + done.stdout
    return done.stderr


def test_a_wrong_key_bucket_or_endpoint_gives_one_line(bucket):
    assert "access key is unknown" in one_line(bucket, AWS_ACCESS_KEY_ID="nobody")
    assert "secret key is wrong" in one_line(bucket, AWS_SECRET_ACCESS_KEY="guess")
    assert "no credentials" in one_line(bucket, **NO_KEYS)
    assert "no such bucket" in one_line(bucket, "s3://missing/p")
    closed = f"http://127.0.0.1:{free_ports(1)[0]}"
    assert f"refused (no connection to {closed}" in one_line(bucket, AWS_ENDPOINT_URL=closed)
    assert "must be written http" in one_line(bucket, AWS_ENDPOINT_URL="localhost:1")
    bucket.proxy.rule = lambda _: Answer(404, {}, b"<html>Not here")
    assert "not one of S3" in one_line(bucket)


def test_a_wrong_region_or_clock_gives_one_line(minio):
    assert "is in us-east-1, not in eu-west-1" in one_line(minio, AWS_REGION="eu-west-1")
    [library] = Path("/usr/lib").glob("*/faketime/libfaketime.so.1")
    assert "clock" in one_line(
        minio, LD_PRELOAD=str(library), FAKETIME="-1h", DONT_FAKE_MONOTONIC="1"
    )


def test_without_a_region_the_servers_is_taken(bucket_at):
    bucket, moved = bucket_at("gateway"), Answer(301, {"x-amz-bucket-region": "eu-west-3"})
    bucket.proxy.rule = (
        lambda it: it.forward() if "/eu-west-3/" in it.headers["authorization"] else moved
    )
    assert bucket.sync("src", bucket.url, AWS_REGION=None, AWS_DEFAULT_REGION=None)["files"] == 20


def test_keys_that_stop_working_end_the_job_and_are_never_shown(minio):
    def rule(exchange):
        said = refusal(400, "ExpiredToken", f"{exchange.headers['x-amz-security-token']} \x1b[2J")
        return (
            said
            if exchange.method == "PUT"
            else Answer(200, {}, b"<L><IsTruncated>false</IsTruncated></L>")
        )

    minio.proxy.rule = rule
    done = minio.run("sync", "--json", "--log-file=log", "src", minio.url, AWS_SESSION_TOKEN="hush")
    assert done.stderr.count("token has expired") == 1 and "\x1b" not in done.stderr
    assert json.loads(done.stdout)["stopped"]["reason"] == "unreachable"
    assert "hush" not in done.stderr + done.stdout + Path("log").read_text()


def test_profiles_and_credential_processes(minio):
    answer = {"Version": 1, "AccessKeyId": ACCESS, "SecretAccessKey": SECRET}
    write("answer", json.dumps(answer).encode())
    config = (
        f"\ufeff[profile files]\r\n\r\nendpoint_url = {minio.proxy.url}\r\n[profile program]\r\n"
    )
    config += "credential_process = cat answer\r\n[profile broken]\r\n"
    config += 'credential_process = sh -c "cat answer >&2; false"\r\n'
    write("home/.aws/config", config.encode())
    write(
        "home/.aws/credentials",
        f"[files]\nAWS_ACCESS_KEY_ID={ACCESS}\naws_secret_access_key={SECRET}\n"
        "[Empty]\naws_access_key_id=\naws_secret_access_key=".encode(),
    )
    usual = {"AWS_CONFIG_FILE": None, "AWS_SHARED_CREDENTIALS_FILE": None}
    minio.sync(
        "--profile=files",
        "src",
        minio.url,
        **usual,
        AWS_ENDPOINT_URL=None,
        AWS_ACCESS_KEY_ID="other",
    )
    minio.sync(
        "src", minio.url, **usual, **NO_KEYS, AWS_PROFILE="program", ODD=os.fsdecode(b"\xff")
    )
    assert "process failed" in one_line(minio, minio.url, "--profile=broken", **usual)
    assert "is empty" in one_line(minio, minio.url, "--profile=Empty", **usual)
    assert "no profile 'other'" in one_line(minio, minio.url, "--profile=other", **usual)


def issue(exchange):
    """The roles of an instance, of a container and of a web identity."""
    keys = {"AccessKeyId": ACCESS, "SecretAccessKey": SECRET, "Expiration": EXPIRATION}
    if "token-of-the-pod" in exchange.target + exchange.body.decode():
        fields = "".join(
            f"<{name}>{value}</{name}>" for name, value in (keys | {"SessionToken": "t"}).items()
        )
        name = "AssumeRoleWithWebIdentityResult"
        result = f"<{name}><Credentials>{fields}</Credentials></{name}>"
        return Answer(200, {}, f"<Response>{result}</Response>".encode())
    if exchange.target.endswith(("/token", "/security-credentials/")):
        return Answer(200, {}, b"name")
    return Answer(200, {}, json.dumps(keys | {"Code": "Success", "Token": "t"}).encode())


@pytest.mark.parametrize("role", ["instance", "container", "web"])
def test_roles_come_from_a_mock_on_the_loopback(bucket_at, stack, role):
    bucket, mock = bucket_at("gateway"), stack.enter_context(proxy(0))
    mock.rule = issue
    write("token", b"token-of-the-pod")
    # Whatever happens, the only service of metadata that is asked is the mock.
    instance = {**NO_KEYS, "AWS_EC2_METADATA_SERVICE_ENDPOINT": mock.url}
    assert "no credentials" in one_line(bucket, **instance) and mock.seen == []
    settings = {
        "instance": {"AWS_EC2_METADATA_DISABLED": "false"},
        "container": {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{mock.url}/keys"},
        "web": {
            "AWS_WEB_IDENTITY_TOKEN_FILE": "token",
            "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/lab",
            "AWS_ENDPOINT_URL_STS": mock.url,
        },
    }
    assert bucket.sync("src", bucket.url, **instance, **settings[role])["files"] == 20
    assert {it.headers["x-amz-security-token"] for it in bucket.proxy.seen} == {"t"}
    assert 0 < len(mock.seen) <= 3


def test_a_ca_bundle_is_needed_for_a_private_authority(bucket_at):
    new = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
    ]
    run(*new, "-subj", "/CN=lab", "-keyout", "ca.key", "-out", "ca.pem")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    run(
        *new,
        *leaf,
        "-subj",
        "/CN=s3",
        "-CA",
        "ca.pem",
        "-CAkey",
        "ca.key",
        "-keyout",
        "key",
        "-out",
        "cert",
    )
    write("both", Path("cert").read_bytes() + Path("key").read_bytes())
    bucket = bucket_at("minio", pem=Path("both"))
    assert "--ca-bundle" in one_line(bucket)
    assert "no certificate can be read" in one_line(bucket, AWS_CA_BUNDLE="key")
    assert bucket.sync("src", bucket.url, AWS_CA_BUNDLE="ca.pem")["files"] == 20


def test_a_proxy_and_the_bucket_in_the_host_name(minio):
    through = {
        "AWS_ENDPOINT_URL": f"http://s3.test:{minio.server.port}",
        "http_proxy": minio.proxy.url,
    }
    minio.sync("--addressing-style=virtual", "src", minio.url, **through)
    assert {it.headers["host"] for it in minio.proxy.take()} == {
        f"{minio.name}.s3.test:{minio.server.port}"
    }
    assert len(minio.listed()) == 20
    for direct in (
        {"no_proxy": "x, 127.0.0.1"},
        {"http_proxy": None, "https_proxy": minio.proxy.url},
    ):
        minio.sync("src", minio.url, **(through | {"AWS_ENDPOINT_URL": minio.server.url} | direct))
        assert minio.proxy.seen == []


def test_a_public_bucket_needs_no_keys(minio):
    minio.sync("src", minio.url)
    assert minio.run("sync", "--no-sign-request", minio.url, "dst").returncode == 1
    places = [f"arn:aws:s3:::{minio.name}", f"arn:aws:s3:::{minio.name}/*"]
    rule = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": ["s3:GetObject", "s3:ListBucket"],
        "Resource": places,
    }
    minio(
        "PUT", "?policy", json.dumps({"Version": "2012-10-17", "Statement": [rule]}).encode()
    ).ok()
    assert minio.sync("--no-sign-request", minio.url, "dst", **NO_KEYS)["files"] == 20


@pytest.mark.parametrize("sse", ["AES256", "aws:kms"])
def test_a_storage_class_and_encryption_are_asked_for_and_kept(minio, sse):
    write("src/large", bytes(17 << 20))
    flags = ["--storage-class=REDUCED_REDUNDANCY", "--sse", sse]
    minio.sync(*flags, "src", minio.url)
    assert minio.sync(minio.url, "dst")["notices"] == []
    run("diff", "-r", "src", "dst")
    os.chmod("src/0", 0o600)
    minio.sync("src", minio.url)
    for key in ("0", "large"):
        headers = minio("HEAD", key).headers
        assert (headers["x-amz-storage-class"], headers["x-amz-server-side-encryption"]) == (
            "REDUCED_REDUNDANCY",
            sse,
        )
    assert (
        "storage class" in minio.run("sync", "--storage-class=NONE", "src", f"{minio.url}/p").stderr
    )


def test_without_a_cache_a_sync_is_still_right(minio):
    for _ in range(2):
        report = minio.sync("src", minio.url, HOME="/proc")
        assert [notice["kind"] for notice in report["notices"]] == ["cache"]
    assert report["copied_files"] == 0
