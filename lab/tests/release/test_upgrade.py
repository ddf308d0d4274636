"""What the first release stored still opens, and programs written against it still run.

It is built from the git history, so these run on request: `lab/test release -- -m campaign`.
"""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from labkit import gateway, steps, trees
from labkit.commands import report
from labkit.postgres import Build, Server, output, owned_directory
from labkit.storage import run

pytestmark = pytest.mark.campaign

RELEASE = "38b3fb0"
HERE = Path(__file__).parent
REPO = HERE.parents[2]
CACHE = Path(os.environ["LAB_CACHE"], f"release-{RELEASE}")
CARGO = {**os.environ, "CARGO_TARGET_DIR": str(CACHE / "target"), "CARGO_PROFILE_DEV_DEBUG": "0"}


@pytest.fixture(scope="module")
def source():
    if not (CACHE / "source").exists():
        CACHE.mkdir(exist_ok=True)
        run(
            "git",
            "-C",
            REPO,
            "archive",
            "--prefix=source/",
            f"--output={CACHE}/source.tar",
            RELEASE,
        )
        run("tar", "-C", CACHE, "-xf", CACHE / "source.tar")
    return CACHE / "source"


@pytest.fixture
def old(source, scratch):
    """Its binary, where any user can run it."""
    subprocess.run(["cargo", "build", "--locked", "--quiet"], cwd=source, env=CARGO, check=True)
    return str(shutil.copy(CACHE / "target/debug/offcopy", scratch / "old"))


def test_an_interrupted_sync_is_resumed(old, room):
    os.mkdir("from")
    trees.numbered_blocks(Path("from/big"), random.Random(1), 100)
    with subprocess.Popen([old, "sync", "--bwlimit=10M", "from", "to"]) as syncing:
        gateway.until(
            lambda: any(
                re.search("synced 0 0*[1-9]", it.read_text()) for it in Path("to").glob(".*.record")
            )
        )
        syncing.kill()
    assert report("sync", "from", "to")["bytes"]["skipped"] > 0
    run("diff", "-r", "from", "to")


@pytest.mark.parametrize(
    "step", [("renameat", 1), ("renameat", 2), ("unlinkat", 1), ("unlinkat", 2)]
)
def test_an_interrupted_join_is_finished(old, room, scratch, step):
    for name in "abc":
        trees.write(f"part-{name}", name.encode() * 5000)
    words = ["cat", "--consume", "-j1", "-o", "out"]
    calls = {"renameat": "renameat,renameat2", "unlinkat": "unlink,unlinkat"}[step[0]]
    tracer = steps.striking((calls, step[1]), "signal=KILL", scratch / "trace")
    assert subprocess.run([*tracer, old, *words, "part-a", "part-b", "part-c"]).returncode
    assert any(name.startswith(".offcopy1-cat-") for name in os.listdir())
    report(*words, *sorted(Path().glob("part-*")))
    assert (
        os.listdir() == ["out"]
        and Path("out").read_bytes() == b"a" * 5000 + b"b" * 5000 + b"c" * 5000
    )


def test_a_gateways_objects_and_open_upload_are_served(old, mount):
    root, part = mount("xfs"), random.randbytes(5 << 20)
    with gateway.offcopy(root, program=[old]) as s3:
        s3("PUT", "/lab").ok()
        stored = s3("PUT", "/lab/a/key", b"data", x_amz_meta_note="kept", x_amz_tagging="a=b").ok()
        upload = s3.begin("/lab/large")
        first = s3.part(upload, 1, part)
    with gateway.offcopy(root) as s3:
        got = s3("GET", "/lab/a/key").ok()
        assert (got.body, got.headers["x-amz-meta-note"]) == (b"data", "kept")
        assert got.headers["etag"] == stored.headers["etag"]
        assert s3("GET", "/lab/a/key?tagging").all("Value") == ["b"]
        s3.complete(upload, {1: first, 2: s3.part(upload, 2, b"end")}).ok()
        assert s3("GET", "/lab/large").body == part + b"end"


def test_a_branch_is_listed_started_reset_and_dropped(old, mount, scratch, stack):
    disk, build = mount("xfs"), Build("15")
    new, branch = shutil.copy(os.environ["OFFCOPY"], scratch / "new"), disk / "branch"
    build.initdb(disk / "source")
    server = Server(build, disk / "source", owned_directory(disk / "run")).start()
    stack.callback(server.stop, crash=True)
    server.sql("CREATE TABLE t AS SELECT 1 AS n")
    uri = output(old, "pg", "branch", server.data, branch)
    stack.callback(output, new, "pg", "drop", "--if-exists", branch)
    build.sql(uri, "UPDATE t SET n = 2")
    assert "running" in output(new, "pg", "list", disk)
    output(new, "pg", "stop", branch)
    assert output(new, "pg", "start", branch) == uri and build.sql(uri, "TABLE t") == "2"
    assert output(new, "pg", "reset", branch) == uri and build.sql(uri, "TABLE t") == "1"
    output(new, "pg", "drop", branch)
    assert not branch.exists()


def test_a_rust_program_builds_and_does_the_same(source, room):
    printed = []
    for name, checkout in (("old", source), ("new", REPO)):
        manifest = '[package]\nname = "program"\nedition = "2024"\n'
        manifest += f'[[bin]]\nname = "program"\npath = "{HERE}/program.rs"\n'
        manifest += f'[dependencies]\noffcopy-core = {{ path = "{checkout}/crates/core" }}\n'
        trees.write(f"{name}/Cargo.toml", manifest.encode())
        shutil.copy(checkout / "Cargo.lock", name)
        printed.append(
            subprocess.check_output(["cargo", "run", "--quiet"], cwd=name, env=CARGO, text=True)
        )
    assert printed == ['6 1 1 1\nYes 2 Some("ENOENT")\n'] * 2


def test_a_python_program_does_the_same(source, room):
    build = ["maturin", "build", "--quiet", "--compatibility=linux", f"--out={room}/wheels"]
    subprocess.run(build, cwd=source, env=CARGO, check=True)
    printed = []
    for name, wheel in (("old", next(room.glob("wheels/*"))), ("new", os.environ["OFFCOPY_WHEEL"])):
        run(sys.executable, "-m", "pip", "install", "--no-index", f"--target={name}", wheel)
        command, env = [sys.executable, HERE / "program.py"], {"PYTHONPATH": str(room / name)}
        printed.append(subprocess.check_output(command, cwd=name, env=env, text=True))
    assert printed[0] == printed[1] and printed[0].endswith(
        "FileNotFoundError\nValueError\nValueError\n"
    )
