"""Runs the tests of ceph/s3-tests that cover what the gateway does. This is done by hand:

    python3 lab/tests/s3/conformance.py CHECKOUT core|browser [PYTEST-ARGUMENT...]

It needs the suite's requirements, and `offcopy` on PATH. `core` is buckets, objects, listings and
uploads. `browser` is forms, anonymous access and CORS. The suite sets those up through ACLs and
PutBucketCors, so for it the gateway is started again with the --public and --cors that they mean.
"""

import contextlib
import os
import socket
import sys
import tempfile
from pathlib import Path

import botocore.client
import pytest
import requests

sys.path.insert(0, str(Path(__file__).parents[2]))
from labkit import gateway

UNSUPPORTED = """fails_on_aws bucket_policy bucket_encryption bucket_logging encryption sse_s3
    lifecycle object_lock object_ownership versioning delete_marker storage_class cloud_transition
    cloud_restore"""
CORE = """multipart copy bucket_list buckets_ key_count ranged ifmatch ifnonematch if_match
    modifiedsince checksum cksum object_attributes test_atomic_ object_write object_read object_head
    object_set_get object_metadata multi_object aws_chunked bucket_create bucket_delete bucket_head
    notexist bucket_recreate_not"""
NOT_CORE = """acl policy version object_lock anon owner not_owned tenant post_object current
    return_data special_key_names"""
BROWSER = "post_object anon cors object_raw"
# These need anonymous writes, SigV2 in URLs, tenants, CORS rules for single methods, or a private
# object in a public bucket.
NOT_BROWSER = """anonymous_request success_code anon_put_write_access _v2 tenant set_cors
    cors_origin_response cors_origin_wildcard cors_header_option raw_get_object_acl"""


def any_of(words):
    return f"({' or '.join(words.split())})"


SELECTIONS = {
    "core": (
        f"not {any_of(UNSUPPORTED + ' tagging')}",
        f"{any_of(CORE)} and not {any_of(NOT_CORE)}",
    ),
    "browser": (f"not {any_of(UNSUPPORTED)}", f"{any_of(BROWSER)} and not {any_of(NOT_BROWSER)}"),
}


class Server(contextlib.ExitStack):
    """A gateway that keeps its port when it is started again with further flags."""

    def __init__(self, root):
        super().__init__()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.root, self.port, self.flags = root, free.getsockname()[1], []

    def restart(self, *flags):
        self.close()
        self.flags += flags
        command = ["offcopy", "serve", "s3", self.root, "--listen", str(self.port), *self.flags]
        for _ in gateway.while_starting(*self.enter_context(gateway.started(command, {}))):
            with contextlib.suppress(ConnectionRefusedError), gateway.Client(self.port).connect():
                break


def turn_settings_into_flags(server):
    call = botocore.client.BaseClient._make_api_call

    def translated(client, operation, parameters):
        is_public = parameters.get("ACL", "").startswith("public-read")
        if operation == "PutBucketCors":
            [rule] = parameters["CORSConfiguration"]["CORSRules"]
            server.restart(*(f"--cors=http://{origin}" for origin in rule["AllowedOrigins"]))
            return {}
        if is_public and "Key" in parameters:
            server.restart(f"--public={parameters['Bucket']}/{parameters['Key']}")
        elif is_public:
            server.restart(f"--public={parameters['Bucket']}")
        if operation in ("PutBucketAcl", "PutObjectAcl"):
            return {}
        return call(client, operation, parameters | ({"ACL": "private"} if is_public else {}))

    botocore.client.BaseClient._make_api_call = translated


def give_origins_a_scheme():
    """The suite's origins are bare words, which no browser sends and --cors refuses."""
    send, allowed = requests.Session.send, "Access-Control-Allow-Origin"

    def translated(session, request, **options):
        if "Origin" in request.headers:
            request.headers["Origin"] = f"http://{request.headers['Origin']}"
        reply = send(session, request, **options)
        if allowed in reply.headers:
            reply.headers[allowed] = reply.headers[allowed].removeprefix("http://")
        return reply

    requests.Session.send = translated


def main(checkout, selection, *arguments):
    markers, names = SELECTIONS[selection]
    with tempfile.TemporaryDirectory() as work, Server(Path(work) / "root") as server:
        server.root.mkdir()
        server.restart()
        if selection == "browser":
            turn_settings_into_flags(server)
            give_origins_a_scheme()
        # The one pair of keys fills every role, and every service is this gateway.
        lines = ["[DEFAULT]", "host = 127.0.0.1", f"port = {server.port}", "is_secure = False"]
        lines += [f"access_key = {gateway.ACCESS}", f"secret_key = {gateway.SECRET}"]
        lines += [f"{name} = tester" for name in ("display_name", "user_id", "email", "tenant")]
        roles = ["fixtures", "s3 main", "s3 alt", "s3 tenant", "iam", "iam root", "iam alt root"]
        Path(work, "conf").write_text("\n".join(lines + [f"[{role}]" for role in roles]))
        settings = {"PATH": os.environ["PATH"], "S3TEST_CONF": f"{work}/conf", "HOME": work}
        settings |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}", "AWS_MAX_ATTEMPTS": "1"}
        os.environ.clear()
        os.environ.update(gateway.CLIENT_ENVIRONMENT | settings)
        os.chdir(checkout)
        options = ["-q", "--tb=no", "--disable-warnings", "-p", "no:cacheprovider", *arguments]
        return pytest.main(["s3tests/functional/test_s3.py", "-m", markers, "-k", names, *options])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
