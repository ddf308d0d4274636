"""A root as format 1 stored it, which every later release must open. Add to it; change nothing."""

import os

import pytest

MD5, UPLOAD = "5d41402abc4b2a76b9719d911017c592", "01a2adb471d590c623551e1db3f9cd3b"
OBJECTS = {
    "plain": '{"format":1,"stamp":[5,1798210613,7],"content":{"etag":"' + MD5 + '",'
    '"checksum":{"algorithm":"CRC32","value":"NhCmhg=="}},"details":{"headers":'
    '{"content-type":"text/plain"},"metadata":{"colour":"red"},"tags":{"a":"b"}}}',
    "joined": '{"format":1,"stamp":[5,1798210613,7],"content":'
    '{"etag":"62109206880d38a4010a98e11243924a-1"},"details":{"parts":'
    '{"upload":"01a2adb471b42b11f1d6e6e6681a6436","sizes":[[5,1]],"checksums":[]}}}',
    "long": '{"format":1,"stamp":[5,1798210613,7],"content":{"etag":"' + MD5 + '"},'
    '"overflow":"28353a8fe5ef2919f70dced8aa282981"}',
}
FILES = {
    ".offcopy-s3/root": '{"format":1,"since":[1798210613,633997364]}',
    "lab/.offcopy-s3/details-28353a8fe5ef2919f70dced8aa282981": (
        '{"format":1,"key":"long","details":{"metadata":{"a":"kept apart"}}}'
    ),
    f"lab/.offcopy-s3/upload-{UPLOAD}/data": "first",
    f"lab/.offcopy-s3/upload-{UPLOAD}/spill-0ea07a4f24fa63fb": "hello again",
    f"lab/.offcopy-s3/upload-{UPLOAD}/log": (
        '5ab98de4 {"head":{"format":1,"key":"open","labels":{"metadata":{"colour":"blue"}},'
        '"checksumming":{"algorithm":"CRC32","composite":true}}}\n'
        '267fd785 {"part":{"number":1,"len":5,"etag":"8b04d5e3775d298e78455efc5ca404d5",'
        '"checksum":{"algorithm":"CRC32","value":"knHuVw=="},"modified":1798210613,'
        '"place":{"data":0}}}\n'
        '043428ed {"part":{"number":1,"len":11,"etag":"44997f87b891f89472b7f2bbe4e000c3",'
        '"checksum":{"algorithm":"CRC32","value":"pJxbOg=="},"modified":1798210613,'
        '"place":{"spill":"spill-0ea07a4f24fa63fb"}}}\n'
    ),
}


@pytest.fixture
def client(serve, root):
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for key, record in OBJECTS.items():
        path = root / "lab" / key
        path.write_text("hello")
        os.setxattr(path, "user.offcopy.s3", record.encode())
        os.utime(path, ns=(0, 1798210613_000000007))
    return serve(root).boto3()


def test_objects_keep_all_that_was_recorded(client):
    plain = client.get_object(Bucket="lab", Key="plain", ChecksumMode="ENABLED")
    assert (plain["Body"].read(), plain["ETag"]) == (b"hello", f'"{MD5}"')
    assert (plain["ChecksumCRC32"], plain["ContentType"]) == ("NhCmhg==", "text/plain")
    assert plain["Metadata"] == {"colour": "red"}
    tags = client.get_object_tagging(Bucket="lab", Key="plain")["TagSet"]
    assert tags == [{"Key": "a", "Value": "b"}]

    joined = client.head_object(Bucket="lab", Key="joined", PartNumber=1)
    assert (joined["ETag"], joined["PartsCount"]) == ('"62109206880d38a4010a98e11243924a-1"', 1)
    assert client.head_object(Bucket="lab", Key="long")["Metadata"] == {"a": "kept apart"}


def test_an_unfinished_upload_can_be_completed(client):
    upload = {"Bucket": "lab", "Key": "open", "UploadId": UPLOAD}
    [part] = client.list_parts(**upload)["Parts"]
    listed = {field: part[field] for field in ("PartNumber", "ETag", "ChecksumCRC32")}
    done = client.complete_multipart_upload(**upload, MultipartUpload={"Parts": [listed]})
    assert done["ChecksumCRC32"].endswith("-1")
    found = client.get_object(Bucket="lab", Key="open")
    assert (found["Body"].read(), found["Metadata"]) == (b"hello again", {"colour": "blue"})
