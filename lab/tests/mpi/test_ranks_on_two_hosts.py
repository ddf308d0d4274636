"""Two network namespaces with their own host names and mounts, and mpirun starting one over ssh."""

import json
import os
import random
import re
import subprocess

import pytest

from labkit import pairs, trees
from labkit.commands import differences, offcopy
from labkit.hosts import FAR_ADDRESS, inside, two_hosts
from labkit.storage import run


@pytest.fixture
def mpirun(scratch, stack, store, mount):
    point = scratch / "shared"
    point.mkdir()

    def become(name):
        script = 'hostname "$0" && mount --bind "$1" "$2" && cd "$2" && shift 2 && exec "$@"'
        return [
            "unshare",
            "--uts",
            "--mount",
            "sh",
            "-c",
            script,
            name,
            mount("lagfs", store, 200),
            point,
        ]

    hosts = stack.enter_context(two_hosts(scratch / "hosts", enter=become("far")))
    command = [*become("near"), "mpirun", "--allow-run-as-root", "--bind-to", "none", "--quiet"]
    command += ["--host", f"localhost,{FAR_ADDRESS}", "--mca", "plm_rsh_agent", hosts.ssh]
    command += ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "osc", "pt2pt"]
    command += ["--mca", "btl_tcp_if_include", "lag0", "--mca", "oob_tcp_if_include", "lag0"]

    def mpirun(*words):
        whole = inside(hosts.near, *command, *words)
        done = subprocess.run(
            whole, env=hosts.environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return mpirun


def test_cp_sync_and_rm_are_shared_by_two_hosts(mpirun, store):
    assert sorted(mpirun("hostname").split()) == ["far", "near"]
    trees.source_tree(store / "source", random.Random(1), 60)
    files = sorted((store / "source").rglob("f*"))
    for number in range(10):
        os.link(files[number * 7], store / f"source/link{number}")
    for words in (["cp", "-a", "source", "copy"], ["sync", "source", "synced"]):
        report = json.loads(mpirun(os.environ["OFFCOPY_MPI"], *words, "--json"))
        assert all(rank["files"] > 0 for rank in report["ranks"]) and len(report["ranks"]) == 2
        assert differences(store / "source", store / words[-1]) == []
    mpirun(os.environ["OFFCOPY_MPI"], "rm", "-r", "copy", "synced")
    assert os.listdir(store) == ["source"]


# Every flag of `sync` is in one of these.
WORKING = [
    "--delete-after --delete-excluded --exclude=b* --include=b --checksum --fsync --verify",
    "--delete --max-delete=1000 --backup --backup-dir=../removed --suffix=.old --mkpath --lock",
    "--force --update --inplace --no-hard-links --ignore-vanished --one-file-system --bwlimit=1G",
    "--size-only --modify-window=2 --min-size=1 --max-size=5000 --prune-empty-dirs --reflink=never",
    "--no-owner --no-group --no-xattrs --no-acls --omit-dir-times --omit-link-times --force",
    "--no-perms --no-times --no-links --no-devices --no-specials --ignore-existing --sparse=never",
    "--chown=5:6 --chmod=Fo-r --numeric-ids --safe-links --ignore-times --force --mounts=never",
    "--usermap=0:7 --groupmap=0:8 --existing --filter=-_a* --force --jobs=3 --window=2",
    "--exclude-from=../list --include-from=../list --dry-run --verbose --stats --progress=never",
    "--files-from=../list --recursive --from0 --json --force",
    "--copy-links --copy-dirlinks --copy-unsafe-links --files-from=../list --from0 --recursive",
]
REFUSED = """--link-dest=x --clone-dest=x --remove-source-files --keep-dirlinks
    --log-file=x --failed=x --manifest=x -F"""
# These only say how another host or a bucket is reached, and such an operand is refused.
IDLE = """--help --rsh --remote-path --no-upload --timeout --endpoint-url --region --profile
    --ca-bundle --addressing-style --no-sign-request --storage-class --sse --sse-kms-key-id"""


def test_every_flag_of_sync_is_accounted_for():
    flags = re.findall(r"^ +(?:-\w, )?(--?[\w-]+)", offcopy("sync", "--help").stdout, re.MULTILINE)
    assert set(flags) == {
        word.split("=")[0] for word in " ".join([*WORKING, REFUSED, IDLE]).split()
    }


@pytest.mark.parametrize("flags", WORKING)
def test_an_option_does_what_it_does_in_one_process(hosts, store, flags):
    (store / "one").mkdir()
    (store / "list").write_text("many")
    pairs.random_pair(store / "one/source", store / "one/copy", random.Random(len(flags)))
    trees.source_tree(store / "one/source/many", random.Random(1), 8)
    run("cp", "-a", store / "one", store / "ranks")
    alone = offcopy("sync", *flags.split(), "source", "copy", cwd=store / "one")
    words = flags.replace("../list", "list").split()
    together = hosts.first(3).attempt("sync", *words, "ranks/source", "ranks/copy")
    assert together.returncode == alone.returncode == 0, (together.stderr, alone.stderr)
    assert pairs.state(store / "ranks/copy") == pairs.state(store / "one/copy")


@pytest.mark.parametrize("words", [*REFUSED.split(), "s3://bucket", "far:/path"])
def test_the_rest_is_refused_by_name(hosts, store, words):
    (store / "source").mkdir()
    done = hosts.first(2).attempt("sync", "source", words, *["copy"] * words.startswith("-"))
    assert done.returncode and words.split("=")[0] in done.stderr and "ranks" in done.stderr
    assert os.listdir(store) == ["source"]
