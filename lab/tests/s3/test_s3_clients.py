"""Real clients move a real tree, and a large object."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from labkit.gateway import ACCESS, CLIENT_ENVIRONMENT, SECRET

MIB = 1 << 20
# name: (sync, list, copy an object), where a bucket's path follows REMOTE.
CLIENTS = {
    "aws": ("s3 sync --delete", "s3 ls --recursive s3://lab/tree/", "s3 cp"),
    "rclone": ("sync", "ls lab:lab/tree", "copyto --s3-copy-cutoff 16M"),
    "s5cmd": ("sync --delete", "ls s3://lab/tree/*", "cp"),
}


@pytest.fixture
def tree(scratch):
    tree = scratch / "tree"
    shutil.copytree(Path(__file__).parents[3] / "crates/core", tree)
    (tree / "large").write_bytes(os.urandom(60 * MIB + 1))
    for name in ["empty", "a b+c&d=é%41.txt", "src+", "src.x"]:
        (tree / name).write_text("" if name == "empty" else name)
    return tree


def contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): hash(path.read_bytes()) for path in files}


def client(s3, home, name, *arguments):
    remote = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": s3.url, "UPLOAD_CUTOFF": "16M"}
    remote |= {"ACCESS_KEY_ID": ACCESS, "SECRET_ACCESS_KEY": SECRET}
    env = {f"RCLONE_CONFIG_LAB_{key}": value for key, value in remote.items()}
    env |= {"PATH": os.environ["PATH"], "HOME": str(home), "LC_ALL": "C.UTF-8"}
    first = ["--config", os.devnull] if name == "rclone" else ["--endpoint-url", s3.url]
    done = subprocess.run(
        [name, *first, *arguments], env=env | CLIENT_ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_uploads_syncs_lists_downloads_and_copies(serve, root, tree, scratch, name):
    s3 = serve(root, "--access-log", scratch / "log")
    (sync, listing, copy), remote = CLIENTS[name], "lab:" if name == "rclone" else "s3://"

    def run(command, *arguments):
        return client(s3, scratch, name, *command.split(), *arguments)

    run(sync, f"{tree}/", f"{remote}lab/tree/")
    assert contents(root / "lab/tree") == contents(tree)
    untouched = (root / "lab/tree/Cargo.toml").stat().st_ino
    (tree / "src/lib.rs").unlink()
    (tree / "empty").write_text("no longer")
    run(sync, f"{tree}/", f"{remote}lab/tree/")
    assert contents(root / "lab/tree") == contents(tree)
    if name == "rclone":
        # The others compare with a time that S3 gives in whole seconds.
        assert (root / "lab/tree/Cargo.toml").stat().st_ino == untouched
    assert len(run(listing).splitlines()) == len(contents(tree))
    run(sync, f"{remote}lab/tree/" + "*" * (name == "s5cmd"), f"{scratch}/back/")
    assert contents(scratch / "back") == contents(tree)
    s3("PUT", "/other").ok()
    run(copy, f"{remote}lab/tree/large", f"{remote}other/large")
    assert contents(root / "other") == {"large": contents(tree)["large"]}
    assert s3.metric('copied_bytes_total{step="shared"}') >= 60 * MIB
    statuses = {json.loads(line)["status"] for line in (scratch / "log").read_text().splitlines()}
    assert max(statuses) < 500


def test_boto3_moves_a_tree(s3, tree, scratch):
    boto = s3.boto3()
    for key in contents(tree):
        boto.upload_file(tree / key, "lab", key)
    pages = boto.get_paginator("list_objects_v2").paginate(Bucket="lab", MaxKeys=7)
    keys = list(pages.search("Contents[].Key"))
    assert keys == sorted(contents(tree))
    for key in keys:
        (scratch / "back" / key).parent.mkdir(parents=True, exist_ok=True)
        boto.download_file("lab", key, scratch / "back" / key)
    assert contents(scratch / "back") == contents(tree)
    boto.create_bucket(Bucket="other")
    boto.copy({"Bucket": "lab", "Key": "large"}, "other", "large")
    assert contents(s3.root / "other") == {"large": contents(tree)["large"]}


def test_a_multipart_upload_by_hand_with_unquoted_etags(s3, scratch):
    def api(operation, *arguments):
        where = ["--bucket", "lab", "--key", "joined"]
        return json.loads(client(s3, scratch, "aws", "s3api", operation, *where, *arguments))

    upload, parts = ["--upload-id", api("create-multipart-upload")["UploadId"]], []
    pieces = [os.urandom(5 * MIB), b"end"]
    for number, piece in enumerate(pieces, 1):
        (scratch / "part").write_bytes(piece)
        sent = api("upload-part", *upload, f"--part-number={number}", "--body", scratch / "part")
        parts.append({"PartNumber": number, "ETag": sent["ETag"].strip('"')})
    api("complete-multipart-upload", *upload, "--multipart-upload", json.dumps({"Parts": parts}))
    assert (s3.root / "lab/joined").read_bytes() == b"".join(pieces)
