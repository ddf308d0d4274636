"""Access keys: what each right allows, reading the file again, and acting as a user."""

import itertools
import json
import os
import pwd
import re
import shutil
import signal

import pytest

from labkit import gateway, storage
from labkit.gateway import write_keys

RIGHTS = ["read", "append", "read-write"]
READ, APPEND, WRITE = 1, 2, 3
# A key for each right on each scope, one whose rules overlap, and one without any.
KEYS = {
    f"{right}-{name}": {place: right}
    for right in RIGHTS
    for name, place in {"bucket": "lab", "prefix": "lab/in/", "elsewhere": "lab2"}.items()
}
KEYS |= {"narrowed": {"lab": "read-write", "lab/in/": "read"}, "none": {}}
PUBLIC = "lab/public/"
DIRECTORIES = ["in/", "in-/", "public/"]
TAGS = b"<Tagging><TagSet><Tag><Key>a</Key><Value>b</Value></Tag></TagSet></Tagging>"
QUESTIONS = "location versioning acl policy cors lifecycle encryption object-lock tagging"


def level(caller, path):
    """The rule, written again: of the prefixes that match, the longest decides."""
    rules = {(p if "/" in p else f"{p}/"): right for p, right in KEYS.get(caller, {}).items()}
    matching = sorted(prefix for prefix in rules if path.startswith(prefix))
    return RIGHTS.index(rules[matching[-1]]) + 1 if matching else 0


def reads(caller, path):
    return level(caller, path) >= READ or path.startswith(PUBLIC)


def cases(caller, directory, upload):
    """Each operation, as (its name, whether the rule allows it, a function that tries it)."""
    base = f"lab/{directory}"
    own, old, new = level(caller, base), f"/{base}old", f"/{base}new"
    everywhere = [level(caller, f"lab/{name}") for name in ["", *DIRECTORIES]]

    def case(name, allowed, method, target, body=b"", **headers):
        return name, allowed, lambda s3: s3(method, target, body, **headers)

    for name, method, query, headers in [
        ("GetObject", "GET", "", {}),
        ("HeadObject", "HEAD", "", {}),
        ("GetObjectTagging", "GET", "?tagging", {}),
        ("GetObjectAttributes", "GET", "?attributes", {"x_amz_object_attributes": "ETag"}),
    ]:
        yield case(name, reads(caller, base), method, old + query, **headers)
    for name, query in [("", ""), ("V2", "list-type=2&"), ("Versions", "versions&")]:
        yield case(f"List{name}", reads(caller, base), "GET", f"/lab?{query}prefix={directory}")
        above = f"/lab?{query}prefix={directory[:-1]}"
        yield case(f"List{name} above", reads(caller, base[:-1]), "GET", above)
    yield case("GetObjectAcl", own >= READ, "GET", f"{old}?acl")
    yield case("ListMultipartUploads", own >= READ, "GET", f"/lab?uploads&prefix={directory}")
    yield case("ListParts", own >= READ, "GET", upload)
    yield case("HeadBucket", True, "HEAD", "/lab")
    for question in QUESTIONS.split():
        allowed = max(everywhere) >= READ or question == "location"
        yield case(f"Get {question}", allowed, "GET", f"/lab?{question}")

    for what, target, needed in ("new", new, APPEND), ("old", old, WRITE):
        allowed, key = own >= needed, target.removeprefix("/lab/")
        yield case(f"PutObject {what}", allowed, "PUT", target, b"x")
        yield case(f"CreateMultipartUpload {what}", allowed, "POST", f"{target}?uploads")
        yield (
            f"PostObject {what}",
            allowed,
            lambda s3, k=key: s3.post("/lab", s3.form("lab", k), b""),
        )
        for source in [f"lab/{name}source" for name in DIRECTORIES] + ["lab2/source"]:
            name, both = f"CopyObject {what} from {source}", allowed and reads(caller, source)
            yield case(name, both, "PUT", target, x_amz_copy_source=source)

    # The upload is another key's.
    yield case("UploadPart", own >= WRITE, "PUT", f"{upload}&partNumber=2", b"x")
    for source in "lab/in/source", "lab2/source":
        allowed, target = own >= WRITE and reads(caller, source), f"{upload}&partNumber=2"
        yield case(
            f"UploadPartCopy from {source}", allowed, "PUT", target, x_amz_copy_source=source
        )
    etags = {1: "9dd4e461268c8034f5c8564e155c67a6"}
    yield "CompleteMultipartUpload", own >= WRITE, lambda s3: s3.complete(upload, etags)
    yield case("AbortMultipartUpload", own >= WRITE, "DELETE", upload)

    yield case("PutObjectTagging", own >= WRITE, "PUT", f"{old}?tagging", TAGS)
    yield case("DeleteObjectTagging", own >= WRITE, "DELETE", f"{old}?tagging")
    yield case("PutObjectAcl", own >= WRITE, "PUT", f"{old}?acl")
    yield case("DeleteObject", own >= WRITE, "DELETE", old)
    bulk = f"<Delete><Object><Key>{directory}old</Key></Object></Delete>".encode()
    yield case("DeleteObjects", own >= WRITE, "POST", "/lab?delete", bulk)
    yield case("CreateBucket", everywhere[0] >= APPEND, "PUT", "/lab")
    yield case("DeleteBucket", min(everywhere) >= WRITE, "DELETE", "/lab")
    yield case("PutBucketPolicy", min(everywhere) >= WRITE, "PUT", "/lab?policy", b"{}")


def fingerprint(root):
    """Any write, new name or new attribute of a file shows here."""
    files = (os.path.join(at, name) for at, _, names in os.walk(root) for name in names)
    return {file: (os.stat(file).st_ino, os.stat(file).st_ctime_ns) for file in files}


def is_denied(reply):
    return reply.status == 403 or reply.code == "AccessDenied"


@pytest.fixture
def serve_keys(serve, scratch):
    flags = ["--keys", write_keys(scratch / "keys", KEYS), "--public", PUBLIC]
    return lambda root, *more, **options: serve(root, *flags, *more, **options)


def test_every_operation_against_every_kind_of_right(serve_keys, mount):
    root, table = mount("tmpfs"), {}
    s3, empty = serve_keys(root), serve_keys(mount("tmpfs"))
    shutil.rmtree(empty.root / "lab")
    s3("PUT", "/lab2").ok()
    for path in [f"/lab/{directory}source" for directory in DIRECTORIES] + ["/lab2/source"]:
        s3("PUT", path, b"source").ok()

    def set_scene(directory):
        shutil.rmtree(root / "lab/.offcopy-s3")
        (root / f"lab/{directory}new").unlink(missing_ok=True)
        s3("PUT", f"/lab/{directory}old", b"old", x_amz_tagging="old=1").ok()
        upload = s3.begin(f"/lab/{directory}uploading")
        s3.part(upload, 1, b"x")
        return upload, fingerprint(root)

    for caller, directory in itertools.product([*KEYS, None], DIRECTORIES):
        client, (upload, before) = s3.as_key(caller), set_scene(directory)
        for index in range(len(list(cases(caller, directory, upload)))):
            name, allowed, attempt = list(cases(caller, directory, upload))[index]
            reply, cell = attempt(client), (caller, directory, name)
            table[cell] = not is_denied(reply)
            assert table[cell] == allowed, (cell, reply.body)
            if allowed:
                is_settings = name.startswith(("Get ", "PutBucket", "PutObjectAcl", "DeleteBucket"))
                assert reply.status < 300 or is_settings and reply.status != 500, (cell, reply.body)
            elif level(caller, f"lab/{directory}") != APPEND:
                # The same answer where nothing at all exists.
                other = attempt(empty.as_key(caller))
                assert other.body == reply.body or name == "DeleteObjects", cell
            if fingerprint(root) != before:
                assert allowed and not re.match("Get|Head|List", name), cell
                upload, before = set_scene(directory)
    print(f"{len(table)} cells, {sum(table.values())} allowed")


def test_listings_and_bulk_deletes_stay_within_the_rights(serve_keys, root):
    s3 = serve_keys(root)
    for path in "/lab2", "/lab3", "/lab/in/a", "/lab/in-/b":
        s3("PUT", path).ok()
    names = {key: s3.as_key(key)("GET", "/").all("Name") for key in ("read-prefix", "none")}
    assert (
        names == {"read-prefix": ["lab"], "none": []} and s3.as_key(None)("GET", "/").status == 403
    )
    app = s3.as_key("read-write-prefix")
    assert app("GET", "/lab?prefix=in/&marker=a").all("Key") == ["in/a"]
    assert app("GET", "/lab?prefix=in/../").all("Key") == []
    assert app("GET", "/lab?prefix=in/&prefix=").status == 400
    assert app("GET", "/lab/in/../in-/b").status == app("HEAD", "/lab/in/../in-/b").status == 400
    assert app("HEAD", "/lab2").status == app("HEAD", "/missing").status == 403
    objects = "".join(f"<Object><Key>{key}</Key></Object>" for key in ("in/a", "in-/b", "no"))
    reply = app("POST", "/lab?delete", f"<Delete>{objects}</Delete>".encode())
    assert reply.all("Code") == ["AccessDenied"] * 2 and s3("GET", "/lab").all("Key") == ["in-/b"]
    override = "/lab/public/a?response-content-type=text/html"
    assert s3.as_key(None)("GET", override).code == "InvalidRequest"


def test_a_key_that_appends_can_upload_in_parts_but_not_over_an_object(serve_keys, root):
    s3 = serve_keys(root).as_key("append-prefix")
    uploads = [s3.begin("/lab/in/a") for _ in range(2)]
    etags = [{1: s3.part(upload, 1, upload.encode())} for upload in uploads]
    for _ in "twice", "for a client that retries":
        s3.complete(uploads[0], etags[0]).ok()
    assert s3.complete(uploads[1], etags[1]).code == "AccessDenied"
    s3("DELETE", uploads[1]).ok()
    assert s3("PUT", "/lab/in/a", if_none_match="*").code == "PreconditionFailed"
    assert s3("GET", "/lab/in/a").body == uploads[0].encode()


def test_the_root_pair_is_optional_and_the_log_names_the_key(serve_keys, root, scratch):
    no_pair = {"ROOT_ACCESS_KEY_ID": "", "ROOT_SECRET_ACCESS_KEY": ""}
    s3 = serve_keys(root, "--access-log", scratch / "log", environment=no_pair)
    assert s3("GET", "/lab").code == s3.using(access="", secret="")("GET", "/lab").code
    s3.as_key("read-bucket")("GET", "/lab").ok()
    assert s3.as_key("none")("GET", "/lab").code == "AccessDenied"
    assert s3.using(access="read-bucket")("GET", "/lab").code == "SignatureDoesNotMatch"
    lines = list(map(json.loads, (scratch / "log").read_text().splitlines()))
    assert lines[0]["error"] == "InvalidAccessKeyId"
    assert [line["access_key"] for line in lines] == [None, None, "read-bucket", "none", None]


def test_the_file_is_read_again_and_a_bad_one_keeps_the_old_keys(serve, root, scratch):
    file = write_keys(scratch / "keys", {"old": {"lab": "read"}})
    file.chmod(0o644)
    with pytest.raises(RuntimeError, match="other users can read .* chmod 600"):
        serve(root, "--keys", file)
    file.chmod(0o600)
    s3 = serve(root, "--keys", file)

    def works(key):
        return s3.as_key(key)("GET", "/lab").status == 200

    def wait_for(words):
        gateway.until(lambda: words in s3.log.read_text())

    assert works("old") and not works("new")
    s3.process.send_signal(signal.SIGUSR1)
    wait_for(f"read '{file}' again")
    write_keys(scratch / "next", {"new": {"lab": "read"}}).rename(file)
    gateway.until(lambda: works("new") and not works("old"))
    write_keys(file, {"old": {"lab": "read"}, "typo": {"lab": "write"}})
    wait_for("line 8: unknown variant `write`")
    file.chmod(0o604)
    wait_for("other users can read")
    file.unlink()
    wait_for("No such file")
    assert works("new") and not works("old") and "-secret" not in s3.log.read_text()


def test_a_key_with_a_user_has_that_users_permissions_and_makes_that_users_files(
    serve, root, scratch
):
    user, team = pwd.getpwnam("nobody"), 54321
    keys = write_keys(scratch / "keys", {"app": {"lab": "read-write"}}, app="nobody")
    s3 = serve(root, "--keys", keys)
    app, lab = s3.as_key("app"), root / "lab"
    for name in "own", "sticky":
        (lab / name).mkdir()
    os.chown(lab / "own", user.pw_uid, team)
    (lab / "own").chmod(0o2755), (lab / "sticky").chmod(0o1777)
    storage.run("setfacl", "-d", "-m", "u:4242:rw", lab / "own")
    for path in "secret", "sticky/roots":
        s3("PUT", f"/lab/{path}", b"root's").ok()
    (lab / "secret").chmod(0o640)

    app("PUT", "/lab/own/a/put", b"1", x_amz_meta_long="x" * 2000).ok()
    app("PUT", "/lab/own/a/copy", x_amz_copy_source="lab/own/a/put").ok()
    app.post("/lab", app.form("lab", "own/a/form"), b"1").ok()
    upload = app.begin("/lab/own/a/joined")
    app.complete(upload, {1: app.part(upload, 1, b"1")}).ok()
    made = [lab / "own/a", *(lab / "own/a").iterdir()]
    assert len(made) == 5 and {(f.stat().st_uid, f.stat().st_gid) for f in made} == {
        (user.pw_uid, team)
    }
    assert all("user:4242:rw-" in storage.run("getfacl", "-np", file) for file in made)
    assert len(app("HEAD", "/lab/own/a/copy").headers["x-amz-meta-long"]) == 2000

    for method, target, headers in [
        ("GET", "/lab/secret", {}),
        ("PUT", "/lab/own/stolen", {"x_amz_copy_source": "lab/secret"}),
        ("PUT", "/lab/new", {}),
        ("POST", "/lab/new?uploads", {}),
        ("DELETE", "/lab/secret", {}),
        ("DELETE", "/lab/sticky/roots?tagging", {}),
        ("PUT", "/lab/sticky/roots", {}),
    ]:
        assert app(method, target, **headers).code == "AccessDenied", (method, target)
    # The same connection, and so the same thread, is root again for the root pair.
    app.access, app.secret = gateway.ACCESS, gateway.SECRET
    assert app("GET", "/lab/secret").body == (lab / "sticky/roots").read_bytes() == b"root's"
    for file in made[1:]:
        app("DELETE", f"/{file.relative_to(root)}").ok()
    app("PUT", "/lab/new").ok()
    assert ((lab / "new").stat().st_uid, (lab / "new").stat().st_gid) == (0, 0)
    assert (lab / "own").is_dir()
