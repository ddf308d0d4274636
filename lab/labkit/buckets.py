"""S3 servers that we did not write, on the loopback, and the settings that point clients at one."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from labkit import gateway
from labkit.gateway import ACCESS, CLIENT_ENVIRONMENT, REGION, SECRET, Client

MINIO_ENVIRONMENT = {
    "MINIO_ROOT_USER": ACCESS,
    "MINIO_ROOT_PASSWORD": SECRET,
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
}


def environment(url: str, home: Path) -> dict[str, str]:
    """For offcopy, the AWS CLI, s5cmd, and rclone, whose remote is `far:`."""
    rclone = {"TYPE": "s3", "PROVIDER": "Minio", "ENV_AUTH": "true", "ENDPOINT": url}
    return {
        **CLIENT_ENVIRONMENT,
        **{f"RCLONE_CONFIG_FAR_{name}": value for name, value in rclone.items()},
        # MinIO answers an empty upload without a 100 Continue, after which the AWS CLI misreads
        # the next answer on that connection.
        "BOTO_EXPERIMENTAL__NO_EMPTY_CONTINUE": "true",
        "RCLONE_CONFIG": os.devnull,
        "AWS_ENDPOINT_URL": url,
        "S3_ENDPOINT_URL": url,
        "HOME": str(home),
        "PATH": os.environ["PATH"],
    }


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in held]


@contextlib.contextmanager
def serving(command: list[str | Path], port: int, settings: dict[str, str]) -> Iterator[Client]:
    """Waits until the server can store an object."""
    with gateway.started(command, settings) as (process, log):
        for _ in gateway.while_starting(process, log):
            with contextlib.suppress(OSError):
                client = Client(port)
                client("PUT", "/first")
                if client("PUT", "/first/key", b"data").status == 200:
                    break
        yield client


def minio(root: Path) -> contextlib.AbstractContextManager[Client]:
    [port] = free_ports(1)
    settings = {
        **MINIO_ENVIRONMENT,
        "HOME": str(root),
        "MINIO_SITE_REGION": REGION,
        "MINIO_DOMAIN": "s3.test",
        # With a key of its own it can encrypt.
        "MINIO_KMS_SECRET_KEY": "lab-key:" + "A" * 43 + "=",
    }
    return serving(
        ["minio", "server", "--address", f"127.0.0.1:{port}", root / "data"], port, settings
    )


def seaweedfs(root: Path) -> contextlib.AbstractContextManager[Client]:
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    command: list[str | Path] = ["weed", f"-logdir={root}", "server", "-s3", f"-dir={root}"]
    command += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    command += ["-volume.max=1000", "-master.volumeSizeLimitMB=256", "-master.raftHashicorp"]
    command += [f"-{part}.localSocket={root}/{part}.sock" for part in ("s3", "filer")]
    command += [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    keys = {"AWS_ACCESS_KEY_ID": ACCESS, "AWS_SECRET_ACCESS_KEY": SECRET}
    return serving(command, ports[0], {**keys, "HOME": str(root)})
