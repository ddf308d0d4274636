"""Where a request is aimed, and the details of S3 that real clients lean on."""

import os
import subprocess
from xml.etree import ElementTree

import pytest
from botocore.exceptions import ClientError

from labkit.gateway import ACCESS, CLIENT_ENVIRONMENT, SECRET


@pytest.mark.parametrize(
    ("host", "stored"),
    [
        ("lab.s3.example", "lab/photos/a"),
        ("LAB.S3.Example.:80", "lab/photos/a"),
        ("lab.localhost:80", "lab/photos/a"),
        ("a.b.s3.example", "a.b/photos/a"),
        ("lab.s3.example.lab.example", "lab/photos/a"),
        ("lab.example", "photos/a"),
        ("s3.example", "photos/a"),
        ("127.0.0.1", "photos/a"),
        ("[::1]:80", "photos/a"),
        ("none.localhost", "photos/a"),
        ("gateway.other", "photos/a"),
        ("photos.other", "photos/a"),
        ("lab.other", "InvalidRequest"),
        ("none.s3.example", "NoSuchBucket"),
    ],
)
def test_the_host_name_decides_where_the_bucket_is(serve, mount, host, stored):
    root = mount("tmpfs")
    for bucket in "photos", "a.b", "127":
        (root / bucket).mkdir()
    domains = ["s3.example", "lab.example", "s3.example.lab.example"]
    s3 = serve(root, *(f"--domain={domain}" for domain in domains))
    reply = s3.using(host=host)("PUT", "/photos/a", b"1")
    files = [str(path.relative_to(root)) for path in root.rglob("a")]
    assert (files or [reply.code]) == [stored]
    assert ("--domain" in reply.body.decode()) == (stored == "InvalidRequest")


def test_all_kinds_of_request_work_with_the_bucket_in_the_host(serve, root):
    s3 = serve(root).using(host="new.localhost:1")
    s3("PUT", "/").ok()
    upload = s3.begin("/a b")
    done = s3.complete(upload, {1: s3.part(upload, 1, b"1")})
    assert done.all("Location") == ["http://new.localhost:1/a%20b"]
    s3("PUT", "/_health", x_amz_copy_source="new/a%20b").ok()
    assert s3.send("GET", s3.presign("GET", "/_health"), b"", {"host": s3.host}).body == b"1"
    s3.post("/", s3.form("new", "form"), b"1").ok()
    assert s3("GET", "/?list-type=2").all("Key") == ["_health", "a b", "form"]


def test_s3cmd_with_its_default_region(s3, scratch):
    def s3cmd(*arguments):
        flags = [f"--access_key={ACCESS}", f"--secret_key={SECRET}", "--no-ssl", "-c", os.devnull]
        flags += [f"--host={s3.host}", f"--host-bucket={s3.host}"]
        env = {"PATH": "/usr/bin:/bin", "HOME": str(scratch), **CLIENT_ENVIRONMENT}
        subprocess.run(["s3cmd", *flags, *arguments], env=env, check=True, timeout=300)

    s3cmd("mb", "s3://made")
    (s3.root / "made/Icon\r").write_text("1")
    s3cmd("info", "s3://made")
    s3cmd("get", "-r", "s3://made/", f"{scratch}/")
    assert [path.read_text() for path in scratch.glob("Icon*")] == ["1"]
    for region in "US", "", "Home_Lab.1":
        s3.using(region=region)("GET", "/made").ok()
        s3.send("GET", s3.using(region=region).presign("GET", "/made"), b"", {}).ok()


def test_a_carriage_return_survives_all_xml(s3):
    key = " a\r\n\rb\r"

    def texts(reply, element="Key"):
        return [
            found.text
            for found in ElementTree.fromstring(reply.body).iterfind(f".//{{*}}{element}")
        ]

    s3("PUT", f"/lab/{key}", x_amz_tagging="k=%0D").ok()
    assert texts(s3("POST", f"/lab/{key}?uploads")) == [key]
    for query in "", "list-type=2", "versions", "uploads":
        assert texts(s3("GET", f"/lab?{query}")) == [key], query
    assert texts(s3("GET", "/lab?delimiter=b"), "Prefix")[-1] == key[:-1]
    assert texts(s3("GET", f"/lab/{key}?tagging"), "Value") == ["\r"]
    xml = f"<Delete><Object><Key>{key}</Key></Object></Delete>".replace("\r", "&#13;")
    assert texts(s3("POST", "/lab?delete", xml.encode())) == [key]
    assert texts(s3("GET", "/lab")) == []


def test_a_range_that_cannot_be_parsed_is_ignored(s3):
    s3("PUT", "/lab/a", b"0123").ok()
    for text in "bytes=3-1", "bytes=x", "lines=0-1", "bytes=0-0,2-3", "":
        got, head = s3("GET", "/lab/a", range=text), s3("HEAD", "/lab/a", range=text)
        assert (got.status, got.body, head.status) == (200, b"0123", 200), text


def test_not_modified_tells_a_cache_how_long_to_keep_it(s3):
    stored = {"cache_control": "max-age=9", "expires": "Thu, 01 Jan 2099 00:00:00 GMT"}
    etag = s3("PUT", "/lab/a", **stored).headers["etag"]
    for method in "GET", "HEAD":
        got = s3(method, "/lab/a", if_none_match=etag)
        assert [got.headers["cache-control"], got.headers["expires"]] == list(stored.values())
        assert (got.status, got.headers["etag"]) == (304, etag)


def test_a_presigned_url_may_carry_headers_in_its_query(s3):
    moved = {"Content-Type": "text/x; a=b", "Cache-Control": "no-store", "x-amz-meta-a": "b c"}
    target = s3.presign("PUT", "/lab/a", **moved, **{"Content-MD5": "xMpCOKC5I4INzFCab3WEmw=="})
    assert s3.send("PUT", target, b"2", {}).code == "BadDigest"
    s3.send("PUT", target, b"1", {"content-type": "text/html"}).ok()
    got = s3("GET", "/lab/a").headers
    assert {name: got[name] for name in moved} == moved


def test_a_key_conflict_is_reported_in_place_of_100_continue(s3):
    s3("PUT", "/lab/a/b").ok()
    for key in "a", "a/b/c":
        with pytest.raises(RuntimeError, match=" 409 "):
            s3.start_put(f"/lab/{key}", 1 << 30)


def test_questions_about_settings_get_the_answer_for_none(s3):
    boto = s3.boto3()
    boto.put_object(Bucket="lab", Key="a")
    assert "Status" not in boto.get_bucket_versioning(Bucket="lab")
    for acl in boto.get_bucket_acl(Bucket="lab"), boto.get_object_acl(Bucket="lab", Key="a"):
        [grant] = acl["Grants"]
        assert (grant["Permission"], grant["Grantee"]["ID"]) == ("FULL_CONTROL", acl["Owner"]["ID"])
    for ask, code in {
        boto.get_bucket_policy: "NoSuchBucketPolicy",
        boto.get_bucket_cors: "NoSuchCORSConfiguration",
        boto.get_bucket_lifecycle_configuration: "NoSuchLifecycleConfiguration",
        boto.get_bucket_encryption: "ServerSideEncryptionConfigurationNotFoundError",
        boto.get_object_lock_configuration: "ObjectLockConfigurationNotFoundError",
    }.items():
        for bucket, expected in ("lab", code), ("missing", "NoSuchBucket"):
            with pytest.raises(ClientError, match=expected) as raised:
                ask(Bucket=bucket)
            assert raised.value.response["ResponseMetadata"]["HTTPStatusCode"] == 404
    assert s3("GET", "/missing?versioning").code == s3("GET", "/missing?acl").code == "NoSuchBucket"
    assert s3("GET", "/lab/missing?acl").code == "NoSuchKey"
