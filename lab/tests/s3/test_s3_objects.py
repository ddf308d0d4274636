"""What the operations answer."""

import base64
import hashlib
import os
import random
import zlib

import pytest
from botocore.exceptions import ClientError

from labkit import sharing
from labkit.gateway import signature
from labkit.storage import used_bytes

MIB = 1 << 20
DATA = random.Random(1).randbytes(11 * MIB)


def crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4)).decode()


def refusal(call, **arguments):
    with pytest.raises(ClientError) as raised:
        call(**arguments)
    return raised.value.response["Error"]["Code"]


def test_buckets_are_directories(s3):
    boto = s3.boto3()
    boto.create_bucket(Bucket="new")
    (s3.root / "Not_a_bucket").mkdir()
    assert [bucket["Name"] for bucket in boto.list_buckets()["Buckets"]] == ["lab", "new"]
    boto.put_object(Bucket="new", Key="a/b/c", Body=b"x")
    assert (s3.root / "new/a/b/c").read_bytes() == b"x"
    assert refusal(boto.delete_bucket, Bucket="new") == "BucketNotEmpty"
    boto.delete_objects(Bucket="new", Delete={"Objects": [{"Key": "a/b/c"}, {"Key": "none"}]})
    assert not (s3.root / "new/a").exists()
    boto.delete_bucket(Bucket="new")
    assert refusal(boto.get_bucket_location, Bucket="new") == "NoSuchBucket"


def test_a_bulk_delete_answers_for_each_key(s3):
    boto = s3.boto3()
    etags = {key: boto.put_object(Bucket="lab", Key=key)["ETag"] for key in ("a/1", "a/2", "b/1")}
    objects = [{"Key": "a/1", "ETag": etags["a/1"]}, {"Key": "a/2", "ETag": '"other"'}]
    objects += [{"Key": "b/1"}, {"Key": "b/none"}, {"Key": "c/none", "ETag": '"other"'}]
    done = boto.delete_objects(Bucket="lab", Delete={"Objects": objects})
    assert [deleted["Key"] for deleted in done["Deleted"]] == ["a/1", "b/1", "b/none"]
    errors = {error["Key"]: error["Code"] for error in done["Errors"]}
    assert errors == {"a/2": "PreconditionFailed", "c/none": "NoSuchKey"}
    assert s3("GET", "/lab").all("Key") == ["a/2"] and not (s3.root / "lab/b").exists()


def test_labels_ranges_and_conditions(s3):
    boto, at = s3.boto3(), {"Bucket": "lab", "Key": "<a> & 'é' +%41"}
    labels = {"ContentType": "text/x", "CacheControl": "no-cache", "Metadata": {"k": "v" * 2000}}
    etag = boto.put_object(**at, Body=DATA, Tagging="a=%3Cb%3E&c=d", **labels)["ETag"]
    assert etag == f'"{hashlib.md5(DATA).hexdigest()}"'
    assert labels.items() <= boto.head_object(**at).items()
    assert boto.get_object_tagging(**at)["TagSet"][0] == {"Key": "a", "Value": "<b>"}
    for asked, part in [("5-9", DATA[5:10]), ("-3", DATA[-3:]), ("70000-", DATA[70000:])]:
        assert boto.get_object(**at, Range=f"bytes={asked}")["Body"].read() == part
    assert refusal(boto.get_object, **at, Range=f"bytes={len(DATA)}-") == "InvalidRange"
    assert refusal(boto.get_object, **at, IfNoneMatch=etag) == "304"
    assert refusal(boto.put_object, **at, IfMatch='"other"') == "PreconditionFailed"
    boto.copy_object(**at, CopySource=at, Metadata={"new": "1"}, MetadataDirective="REPLACE")
    copy = boto.get_object(**at, IfMatch=etag)
    assert copy["Metadata"] == {"new": "1"} and copy["Body"].read() == DATA
    assert os.listdir(s3.root / "lab/.offcopy-s3") == []


def test_an_empty_body_does_not_spoil_the_connection_for_boto3(s3):
    boto = s3.boto3()
    for body in b"", b"1":
        etag = boto.put_object(Bucket="lab", Key="a", Body=body)["ETag"]
        assert etag == f'"{hashlib.md5(body).hexdigest()}"'


def test_a_copy_shares_its_blocks(s3):
    s3("PUT", "/lab/a", DATA).ok()
    before = used_bytes(s3.root)
    s3("PUT", "/lab/b", x_amz_copy_source="lab/a").ok()
    assert used_bytes(s3.root) - before < MIB and s3("GET", "/lab/b").body == DATA


def test_listings_page_in_byte_order(s3):
    boto, keys = s3.boto3(), ["obj+", "obj/", "obj/a", "obj/a+b/c", "obj1", "z\n<&>", "é/x"]
    for key in reversed(keys):
        boto.put_object(Bucket="lab", Key=key)
    listings = {"list_objects": "Contents", "list_objects_v2": "Contents"}
    for operation, field in {**listings, "list_object_versions": "Versions"}.items():
        pages = boto.get_paginator(operation).paginate
        one = {"Bucket": "lab", "PaginationConfig": {"PageSize": 1}}
        assert list(pages(**one).search(f"{field}[].Key")) == keys
        found = pages(**one, Delimiter="/").search(f"[{field}[].Key, CommonPrefixes[].Prefix][]")
        assert list(filter(None, found)) == ["obj+", "obj/", "obj1", "z\n<&>", "é/"]


@pytest.mark.parametrize("kind", ["COMPOSITE", "FULL_OBJECT"])
def test_parts_and_their_checksums(s3, kind):
    boto, at = s3.boto3(), {"Bucket": "lab", "Key": "joined"}
    boto.put_object(Bucket="lab", Key="source", Body=DATA)
    made = boto.create_multipart_upload(**at, ChecksumAlgorithm="CRC32", ChecksumType=kind)
    upload, pieces = {**at, "UploadId": made["UploadId"]}, [DATA[: 6 * MIB], DATA[6 * MIB :]]
    boto.upload_part(**upload, PartNumber=1, Body=pieces[0])
    rest = f"bytes={6 * MIB}-{len(DATA) - 1}"
    boto.upload_part_copy(**upload, PartNumber=2, CopySource="lab/source", CopySourceRange=rest)
    fields = ["PartNumber", "ETag", "ChecksumCRC32"]
    parts = [{name: part[name] for name in fields} for part in boto.list_parts(**upload)["Parts"]]
    assert [part["ChecksumCRC32"] for part in parts] == list(map(crc32, pieces))
    sums = b"".join(zlib.crc32(piece).to_bytes(4) for piece in pieces)
    expected = crc32(DATA) if kind == "FULL_OBJECT" else f"{crc32(sums)}-2"
    for _ in "twice", "for a client that retries":
        done = boto.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        assert done["ChecksumCRC32"] == expected
    assert boto.get_object(**at, PartNumber=2)["Body"].read() == pieces[1]
    table = boto.get_object_attributes(**at, ObjectAttributes=["ObjectParts"])["ObjectParts"]
    bare = boto.get_object_attributes(**at, ObjectAttributes=["ETag"])["ETag"]
    assert f'"{bare}"' == done["ETag"]
    assert [part["Size"] for part in table["Parts"]] == list(map(len, pieces))


def test_an_aborted_upload_cannot_complete_over_an_existing_key(s3):
    s3("PUT", "/lab/a", b"old").ok()
    upload = s3.begin("/lab/a")
    etags = {1: s3.part(upload, 1, b"new")}
    assert s3.complete(upload, etags, if_none_match="*").code == "PreconditionFailed"
    s3("DELETE", upload).ok()
    assert s3.complete(upload, etags).code == "NoSuchUpload"
    assert s3("GET", "/lab/a").body == b"old" and os.listdir(s3.root / "lab/.offcopy-s3") == []


def test_a_part_can_be_copied_from_an_empty_object(s3):
    s3("PUT", "/lab/empty").ok()
    upload = s3.begin("/lab/a")
    etag = s3("PUT", f"{upload}&partNumber=1", x_amz_copy_source="lab/empty").ok().all("ETag")[0]
    s3.complete(upload, {1: etag}).ok()
    assert s3("GET", "/lab/a").ok().body == b""


@pytest.mark.parametrize(
    "claim",
    [
        {"content_md5": base64.b64encode(bytes(16)).decode()},
        {"x_amz_checksum_crc32": crc32(b"other")},
        {"x_amz_checksum_sha256": base64.b64encode(bytes(32)).decode()},
        {"x_amz_content_sha256": "0" * 64},
    ],
)
def test_a_body_that_is_not_as_claimed_changes_nothing(s3, claim):
    s3("PUT", "/lab/a", b"old").ok()
    assert s3("PUT", "/lab/a", b"new", **claim).code in ("BadDigest", "XAmzContentSHA256Mismatch")
    assert s3("GET", "/lab/a").body == b"old"


def test_trailers_and_decoded_lengths_are_checked(s3):
    def put(length, checksum):
        body = f"3\r\nabc\r\n2\r\nde\r\n0\r\nx-amz-checksum-crc32:{checksum}\r\n\r\n".encode()
        framing = {
            "x_amz_content_sha256": "STREAMING-UNSIGNED-PAYLOAD-TRAILER",
            "x_amz_trailer": "x-amz-checksum-crc32",
            "x_amz_decoded_content_length": str(length),
        }
        return s3("PUT", "/lab/a", body, content_encoding="aws-chunked", **framing)

    assert put(5, crc32(b"other")).code == "BadDigest"
    assert put(4, crc32(b"abcde")).code == put(6, crc32(b"abcde")).code == "IncompleteBody"
    assert s3("GET", "/lab/a").code == "NoSuchKey"
    put(5, crc32(b"abcde")).ok()
    got = s3("GET", "/lab/a")
    assert got.body == b"abcde" and "content-encoding" not in got.headers


@pytest.mark.parametrize(("region", "trailer"), [("us-east-1", ""), ("US", "-TRAILER")])
def test_signed_chunks_are_verified(s3, region, trailer):
    kind, data = f"STREAMING-AWS4-HMAC-SHA256-PAYLOAD{trailer}", DATA[:100000]
    framing = {"x-amz-content-sha256": kind, "x-amz-decoded-content-length": "100000"}
    framing |= {"x-amz-trailer": "x-amz-checksum-crc32"} if trailer else {}
    target, headers = s3.using(region=region).sign("PUT", "/lab/a", framing)
    chunks, last = [], headers["authorization"][-64:]

    def sign(kind, *texts):
        digests = [hashlib.sha256(text).hexdigest() for text in texts]
        date = headers["x-amz-date"]
        return signature(date, f"AWS4-HMAC-SHA256-{kind}", last, *digests, region=region)

    for chunk in data[:50000], data[50000:], b"":
        last = sign("PAYLOAD", b"", chunk)
        chunks.append(f"{len(chunk):x};chunk-signature={last}\r\n".encode() + chunk)
    body, line = b"\r\n".join(chunks), f"x-amz-checksum-crc32:{crc32(data)}"
    if trailer:
        signed = sign("TRAILER", f"{line}\n".encode())
        body += f"{line}\r\nx-amz-trailer-signature:{signed}\r\n".encode()
    body += b"\r\n"
    swapped = body.replace(b"\r\n".join(chunks[:2]), b"\r\n".join(chunks[1::-1]))
    damaged = [body.replace(data[99000:99008], bytes(8)), swapped]
    damaged += [body.replace(crc32(data).encode(), crc32(b"").encode())] if trailer else []
    for wrong in damaged:
        assert s3.send("PUT", target, wrong, headers).code == "SignatureDoesNotMatch"
    assert s3.send("PUT", target, body.split(chunks[2])[0], headers).code == "IncompleteBody"
    assert s3("GET", "/lab/a").status == 404
    s3.send("PUT", target, body, headers).ok()
    assert s3("GET", "/lab/a").body == data


def test_of_32_racing_conditional_writes_one_wins(s3):
    sharing.race([s3], writers=32, rounds=5)


def test_files_of_other_programs_are_served_and_edits_leave_nothing_stale(s3):
    boto, at, file = s3.boto3(), {"Bucket": "lab", "Key": "a"}, s3.root / "lab/a"
    etags = {boto.put_object(**at, Body=b"111")["ETag"]}
    for text in b"222", b"333":
        file.write_bytes(text)
        got = boto.get_object(**at, ChecksumMode="ENABLED")
        assert got["Body"].read() == text and "ChecksumCRC32" not in got
        assert got["ETag"] == boto.list_objects_v2(Bucket="lab")["Contents"][0]["ETag"]
        etags.add(got["ETag"])
        # Past the tick of a kernel whose file times are coarse.
        while file.with_name("b").write_text("b") and (
            file.with_name("b").stat().st_mtime_ns <= file.stat().st_mtime_ns
        ):
            pass
    assert len(etags) == 3 and s3("GET", "/lab/b").body == b"b"


def test_a_page_opens_only_the_directories_that_it_shows(serve, mount):
    root = mount("tmpfs")
    for directory in (root / f"lab/{number:03}" for number in range(100)):
        directory.mkdir(parents=True)
        for name in range(20):
            (directory / f"{name:02}").touch()
        os.utime(directory, (0, 0))
    page = serve(root)("GET", "/lab?list-type=2&start-after=050/09&max-keys=20").all("Key")
    assert (page[0], page[-1]) == ("050/10", "051/09")
    read = [
        directory.name for directory in (root / "lab").iterdir() if directory.stat().st_atime > 0
    ]
    assert sorted(read) == ["050", "051"]


def test_everything_else_is_not_implemented(s3):
    s3("PUT", "/lab/a", b"kept").ok()
    for method, target, headers in [
        ("PUT", "/lab?policy", {}),
        ("PUT", "/lab?versioning", {}),
        ("PUT", "/lab/a?acl", {}),
        ("GET", "/lab/a?torrent", {}),
        ("DELETE", "/lab?lifecycle", {}),
        ("PUT", "/lab/a?renameObject", {}),
        ("PUT", "/lab/a", {"x_amz_server_side_encryption": "AES256"}),
        ("PUT", "/lab/a", {"x_amz_acl": "public-read"}),
    ]:
        assert s3(method, target, **headers).code == "NotImplemented", target
    assert s3("GET", "/lab/a").body == b"kept"
