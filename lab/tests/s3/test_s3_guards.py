"""Bad requests: what they cannot reach, and the limits that they meet."""

import os
import re
import socket
import time

import pytest


def read_to_end(connection):
    with connection, connection.makefile("rb") as reply:
        return reply.read()


def tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_no_name_or_link_leads_out_of_a_bucket(serve, root):
    outside, served = root / "outside", root / "served"
    outside.mkdir(), served.mkdir()
    (outside / "file").write_text("private")
    s3 = serve(served)
    upload = s3.begin("/lab/a")
    own = f".offcopy-s3/upload-{upload.split('=')[1]}/log"
    (served / "linked").symlink_to(outside)
    (served / "lab/directory").symlink_to(outside)
    (served / "lab/link").symlink_to(outside / "file")
    os.mkfifo(served / "lab/fifo")
    before = tree(outside), (served / "lab" / own).read_bytes()
    paths = ["lab/../../outside/file", f"lab/{outside}/file", "lab/directory/file", "linked/file"]
    paths += [f"lab/{own}", f"lab/x/../{own}", ".offcopy-s3/root", "../outside/file"]
    for path in [*paths, "lab/link", "lab/fifo"]:
        assert s3("GET", f"/{path}").status in (400, 403, 404), path
        assert s3("PUT", "/lab/copy", x_amz_copy_source=path).status in (400, 403, 404), path
        bucket, _, key = path.partition("/")
        assert s3("GET", f"/{bucket}?prefix={key[:-1]}").all("Key") == [], path
        s3("DELETE", f"/{path}")
    for path in paths:
        assert s3("PUT", f"/{path}", b"x").status in (400, 403, 404, 409), path
    s3("PUT", "/lab/link", b"replaces the link itself").ok()
    for name in ["..", "../../../outside", upload.split("=")[1] + "/.", ""]:
        assert s3("DELETE", f"/lab/a?uploadId={name}").code == "NoSuchUpload"
    assert s3("GET", "/lab").all("Key") == ["link"] and s3("GET", "/").all("Name") == ["lab"]
    assert (tree(outside), (served / "lab" / own).read_bytes()) == before


def test_only_what_is_signed_counts(s3):
    s3("PUT", "/lab/a", b"private").ok()
    boto = s3.boto3()

    def presigned(operation, key, seconds=600):
        where = {"Bucket": "lab", "Key": key}
        return boto.generate_presigned_url(operation, where, seconds).removeprefix(s3.url)

    assert s3.send("GET", presigned("get_object", "a"), b"", {}).body == b"private"
    put = presigned("put_object", "b")
    assert s3.send("PUT", put, b"", {"x-amz-copy-source": "lab/a"}).code == "AccessDenied"
    assert s3.send("PUT", put.replace("/b?", "/a?"), b"", {}).code == "SignatureDoesNotMatch"
    s3.send("PUT", put, b"sent", {}).ok()
    assert s3("GET", "/lab/b").body == b"sent"
    assert s3.send("GET", presigned("get_object", "a", 8 * 86400), b"", {}).status == 400
    brief = presigned("get_object", "a", 1)
    time.sleep(2.1)
    assert s3.send("GET", brief, b"", {}).status == 403
    assert s3.send("GET", "/lab/a", b"", {}).code == "AccessDenied"
    assert b"Version 2" in s3.send("GET", "/lab/a", b"", {"authorization": "AWS a:b"}).body
    target, headers = s3.sign("GET", "/lab/a", {})
    headers["authorization"] = re.sub("=[^/]*", "=other", headers["authorization"], count=1)
    assert s3.send("GET", target, b"", headers).code == "InvalidAccessKeyId"


@pytest.mark.parametrize("is_part", [False, True])
def test_a_body_that_is_cut_short_leaves_the_old_one(s3, is_part):
    upload = s3.begin("/lab/a")
    target = f"{upload}&partNumber=1" if is_part else "/lab/a"
    etag = s3("PUT", target, b"old").ok().headers["etag"]
    connection = s3.connect()
    connection.sendall(s3.head_bytes("PUT", target, {"content-length": "100"}) + b"half")
    connection.shutdown(socket.SHUT_WR)
    assert b"IncompleteBody" in read_to_end(connection)
    if is_part:
        s3.complete(upload, {1: etag}).ok()
    assert s3("GET", "/lab/a").body == b"old"


def test_a_part_that_is_still_arriving_cannot_write_into_the_object(s3):
    upload, first = s3.begin("/lab/a"), os.urandom(5 << 20)
    etags = {1: s3.part(upload, 1, first)}
    late = s3.connect()
    fields = {"content-length": "8", "expect": "100-continue"}
    late.sendall(s3.head_bytes("PUT", f"{upload}&partNumber=2", fields))
    assert b"100 Continue" in late.recv(100)
    s3.complete(upload, etags).ok()
    late.sendall(b"too late")
    late.shutdown(socket.SHUT_WR)
    assert b"OperationAborted" in read_to_end(late)
    assert (s3.root / "lab/a").read_bytes() == first


def test_what_is_too_large_is_refused_before_its_body(s3):
    for method, target, fields, words in [
        ("PUT", "/lab/a", {"content-length": str(6 << 30)}, b"EntityTooLarge"),
        ("POST", "/lab?delete", {"content-length": str(5 << 20)}, b"MaxMessageLengthExceeded"),
        ("PUT", "/lab/a?tagging", {"content-length": str(5 << 20)}, b"MaxMessageLengthExceeded"),
        ("GET", "/lab/a", {"x-long": "x" * 17_000}, b"RequestHeaderSectionTooLarge"),
        ("GET", "/lab/a", {f"x-{number}": "x" for number in range(300)}, b" 431 "),
        ("PUT", "/lab/" + "x" * 256, {"content-length": "1"}, b"KeyTooLongError"),
    ]:
        connection = s3.connect()
        connection.sendall(s3.head_bytes(method, target, {"connection": "close", **fields}))
        assert words in read_to_end(connection)


def test_clients_that_stall_are_dropped(serve, root):
    s3 = serve(root, "--idle-timeout", "1s")
    starts = [b"", b"GET /la", s3.head_bytes("PUT", "/lab/a", {"content-length": "9"}) + b"half"]
    connections = [s3.connect() for _ in starts]
    for connection, start in zip(connections, starts, strict=True):
        connection.sendall(start)
    assert not any(b" 200 " in read_to_end(connection) for connection in connections)
    assert not (root / "lab/a").exists()


def test_connections_past_the_limit_are_told_to_slow_down(serve, root):
    s3 = serve(root, "--max-connections", "2", "--idle-timeout", "10m")
    with s3.connect(), s3.connect():
        assert b"SlowDown" in read_to_end(s3.connect())


def test_a_full_disk_is_reported_and_the_old_object_stays(serve, mount):
    s3 = serve(mount("ext4", "16M"))
    s3("PUT", "/lab/a", b"old").ok()
    connection = s3.connect()
    connection.sendall(s3.head_bytes("PUT", "/lab/a", {"content-length": str(32 << 20)}))
    assert b"InsufficientStorage" in read_to_end(connection)
    assert "No space left" in s3.log.read_text()
    assert s3("GET", "/lab/a").body == b"old"
    s3("PUT", "/lab/b", bytes(4 << 20)).ok()
