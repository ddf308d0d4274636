import contextlib
import itertools
import json
import subprocess

import pytest

from labkit import buckets, gateway, storage
from labkit.commands import offcopy
from labkit.proxy import proxy

SERVERS = {"minio": buckets.minio, "seaweedfs": buckets.seaweedfs, "gateway": gateway.offcopy}
numbers = itertools.count()


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    """Each starts when it is first asked for."""
    with contextlib.ExitStack() as stack:
        running = {}

        def start(kind):
            if kind not in running:
                root = stack.enter_context(
                    storage.filesystem(tmp_path_factory.mktemp(kind), "tmpfs", "8G")
                )
                running[kind] = stack.enter_context(SERVERS[kind](root))
            return running[kind]

        yield start


class Bucket:
    """A new bucket behind a proxy, with a home directory for its clients."""

    def __init__(self, server, front, home):
        self.server, self.proxy, self.name = server, front, f"bucket{next(numbers)}"
        self.url, self.env = f"s3://{self.name}", buckets.environment(front.url, home)
        server("PUT", f"/{self.name}").ok()

    def run(self, *words, **changes):
        env = {name: value for name, value in (self.env | changes).items() if value is not None}
        return offcopy(*words, env=env)

    def sync(self, *words, **changes):
        """The JSON of a sync that must succeed. The proxy has seen only its requests."""
        self.proxy.take()
        done = self.run("sync", "--json", *words, **changes)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def peer(self, *words):
        env = buckets.environment(self.server.url, self.env["HOME"])
        subprocess.run(words, env=env, check=True, stdout=subprocess.DEVNULL)

    def __call__(self, method, key, *body, **headers):
        return self.server(method, f"/{self.name}/{key}", *body, **headers)

    def listed(self):
        return self("GET", "?list-type=2").ok().all("Key")

    def uploads(self):
        """Of the key `file`. Without a prefix, MinIO lists those of all its buckets."""
        return self("GET", "?uploads&prefix=file").ok().all("UploadId")


@pytest.fixture
def bucket_at(servers, stack, room):
    def make(kind, **options):
        server = servers(kind)
        return Bucket(server, stack.enter_context(proxy(server.port, **options)), room / "home")

    return make


@pytest.fixture(params=SERVERS)
def bucket(request, bucket_at):
    return bucket_at(request.param)


@pytest.fixture
def minio(bucket_at):
    return bucket_at("minio")
