"""Syncs to and from MinIO, 30 ms away, beside s5cmd, rclone and syq. All share the cores."""

import contextlib
import random
import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from labkit import buckets, trees
from labkit.hosts import FAR_ADDRESS, Hosts, inside, linked, service
from labkit.storage import filesystem, run
from labkit.study import Seconds, checked, parse_arguments, show_with, take_turns

RCLONE = "rclone sync --transfers 256 --checkers 256 --fast-list --use-server-modtime"
# Each tool's upload and download. rclone's flags are picked by hand.
TOOLS = {
    "offcopy": ("offcopy sync {local} s3://{far}", "offcopy sync s3://{far} {local}"),
    "s5cmd": (
        "s5cmd --log error sync {local}/ s3://{far}/",
        "s5cmd --log error sync s3://{far}/* {local}/",
    ),
    "rclone-tuned": (
        RCLONE + " --s3-no-head --s3-no-check-bucket --update --s3-upload-concurrency 16"
        " --s3-chunk-size 16M {local} far:{far}",
        RCLONE + " --multi-thread-streams 16 far:{far} {local}",
    ),
    "syq": (
        "env DO_NOT_TRACK=1 syq cp --srcs-in {local} --to s3://bucket --into copy",
        "env DO_NOT_TRACK=1 syq cp --from s3://bucket --srcs-in source --into {local}",
    ),
}


class Case(NamedTuple):
    build: Callable[[Path, random.Random], None]
    downloads: bool = False
    is_idle: bool = False


CASES = {
    "s3-put-tree": Case(trees.source_tree),
    "s3-put-big": Case(trees.random_file),
    "s3-put-idle": Case(trees.source_tree, is_idle=True),
    "s3-get-tree": Case(trees.source_tree, downloads=True),
    "s3-get-big": Case(trees.random_file, downloads=True),
}


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def rclone(hosts: Hosts, env: dict[str, str], *words: object) -> None:
    subprocess.run(
        inside(hosts.far, "rclone", "-q", "--transfers", 16, *words), env=env, check=True
    )


def time_once(hosts: Hosts, env: dict[str, str], case: Case, tool: str) -> tuple[Seconds, Seconds]:
    """The seconds of one run or why it does not count, and the client's seconds of CPU."""
    source, copy = hosts.folder / "source", hosts.folder / "copy"
    ends = (
        {"local": copy, "far": "bucket/source"}
        if case.downloads
        else {"local": source, "far": "bucket/copy"}
    )
    command = inside(hosts.near, *TOOLS[tool][case.downloads].format(**ends).split())
    shutil.rmtree(hosts.folder / ".cache", ignore_errors=True)
    if case.is_idle:
        subprocess.run(command, env=env, check=True)
    used, start = cpu_of_children(), time.perf_counter()
    done = subprocess.run(command, env=env)
    seconds, cpu = time.perf_counter() - start, cpu_of_children() - used
    if not case.downloads:
        rclone(hosts, env, "copy", "far:bucket/copy", copy)
        rclone(hosts, env, "purge", "--s3-directory-markers", "far:bucket/copy")
    return checked(seconds, done.returncode, source, copy), cpu


def main() -> None:
    arguments = parse_arguments(__doc__, CASES, TOOLS)
    for name in arguments.cases:
        case = CASES[name]
        with contextlib.ExitStack() as stack:
            work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            store = stack.enter_context(filesystem(work / "store", "tmpfs", "16G"))
            hosts = stack.enter_context(linked(Hosts(store), 30))
            env = (
                buckets.environment(f"http://{FAR_ADDRESS}:9000", store) | buckets.MINIO_ENVIRONMENT
            )
            minio = inside(
                hosts.far, "minio", "server", "--address", f"{FAR_ADDRESS}:9000", store / "minio"
            )
            stack.enter_context(
                service(minio, inside(hosts.far, "rclone", "mkdir", "far:bucket"), env)
            )
            case.build(store / "source", random.Random(1))
            # The peers leave these out.
            run("find", store / "source", "-type", "d", "-empty", "-delete")
            if case.downloads:
                rclone(hosts, env, "copy", store / "source", "far:bucket/source")
            figures = take_turns(arguments, time_once, hosts, env, case)
        show_with(name, figures, "CPU seconds", arguments.json)


if __name__ == "__main__":
    main()
