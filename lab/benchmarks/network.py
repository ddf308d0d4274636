"""Copies on real CephFS and NFS 4.2, by the kernel's clients in an emulated guest.

Emulation slows whatever passes through the client and not what the servers do, so it flatters
offload against reading and writing. Comparisons between two offloads, and the byte counts, hold.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from labkit import network, trees
from labkit.network import MOUNT_CEPH, Cluster, Guest
from labkit.storage import run

KIB, MIB = 1 << 10, 1 << 20
# Object size: the file's size in MiB.
WINDOW_FILES = {8 * MIB: 400, 4 * MIB: 400, MIB: 200, 64 * KIB: 32}
WINDOWS = {"1": 1, "5": 5, "10": 10, "20": 20, "none": 0, "automatic": None}
# A batch of pfutils is 2,000 files, so a tree that fits here keeps only two of its workers busy.
# Smaller batches stand in for a tree that is large enough for all twenty.
TREE_TOOLS = {
    "offcopy": ("offcopy cp -r {} {}", "offcopy rm -r {}"),
    "pfutils": ("pfutils cp -r -j20 {} {}", "pfutils rm -r -y -j20 {}"),
    "pfutils-tuned": ("pfutils cp -r -j20 -c20 {} {}", "pfutils rm -r -y -j20 -c20 {}"),
    "cp": ("cp -r {} {}", "rm -r {}"),
}
TREE_CASES = {
    "tree-in": ("/srv/local/tree", "/mnt/ceph/copy"),
    "tree-out": ("/mnt/ceph/tree", "/srv/local/copy"),
    "tree-within": ("/mnt/ceph/tree", "/mnt/ceph/copy"),
    "tree-remove": ("/mnt/ceph/copy", None),
}


@dataclass(frozen=True)
class Lab:
    cluster: Cluster
    guest: Guest
    share: Path
    options: argparse.Namespace

    def medians(self, tools: list[str], once: Callable[[str], float]) -> dict[str, float]:
        """The tools take turns, so drift hits them alike."""
        rounds = [{tool: once(tool) for tool in tools} for _ in range(self.options.runs)]
        return {tool: statistics.median(times[tool] for times in rounds) for tool in tools}

    def visit(self) -> AbstractContextManager[Path]:
        """A second client that leaves again, so that the guest need not have its leases revoked."""
        return self.cluster.fuse_client(self.share.with_name("visitor"))

    def objects(self) -> int:
        return self.cluster.run("rados", "-p", "data", "ls").count("\n")

    def remount(self) -> None:
        """Empties the client's caches."""
        self.guest.run(f"umount /mnt/ceph; {MOUNT_CEPH} /mnt/ceph -o name=admin,copyfrom")

    def await_purge(self, objects_left: int) -> None:
        """Removed files are purged in the background, which would disturb the next run."""
        deadline = time.monotonic() + 120
        while self.objects() > objects_left:
            if time.monotonic() > deadline:
                sys.exit("the cluster did not purge a removed file")
            time.sleep(0.2)


@contextmanager
def large_file(lab: Lab, object_size: int, mebibytes: int) -> Iterator[Callable[[str], float]]:
    """Makes a file, and gives a function that times a command that copies `a` to `b`."""
    folder = lab.cluster.mount / "large"
    folder.mkdir(exist_ok=True)
    # GNU cp offloads only if the copy inherits the layout.
    network.set_layout(folder, object_size)
    objects = lab.objects()
    trees.numbered_blocks(folder / "a", random.Random(1), mebibytes)
    run("sync", folder / "a")
    checked = set()

    def once(command: str) -> float:
        lab.guest.run("dd if=/mnt/ceph/large/a iflag=nocache count=0 status=none")
        seconds = lab.guest.time(f"cd /mnt/ceph/large; {command}")
        if (folder / "b").stat().st_size != mebibytes * MIB:
            sys.exit(f"a wrong size from: {command}")
        if command not in checked:
            run("cmp", folder / "a", folder / "b")
            checked.add(command)
        lab.guest.run("rm /mnt/ceph/large/b; sync -f /mnt/ceph")
        lab.await_purge(objects + mebibytes * MIB // object_size)
        return seconds

    yield once
    (folder / "a").unlink()
    lab.remount()
    lab.await_purge(objects)


def big_file(lab: Lab) -> None:
    """200 objects, beside the serial offload of GNU cp."""
    for mebibytes in (1, 4):
        with large_file(lab, mebibytes * MIB, 200 * mebibytes) as once:
            before = lab.guest.wire_bytes()
            once("offcopy cp a b")
            wire = (lab.guest.wire_bytes() - before) / (200 * mebibytes * MIB)
            own, gnu = lab.medians(["offcopy cp a b", "cp a b"], once).values()
        print(
            f"200 objects of {mebibytes} MiB: offcopy {own:.2f}  cp {gnu:.2f}"
            f"  ratio {gnu / own:.2f}  on the wire {wire:.3%}"
        )


def windows(lab: Lab) -> None:
    """Object sizes against windows. Reading and writing, which is slow here, runs once."""
    print(f"{'objects':>16}", *(f"{name:>10}" for name in ["read+write", *WINDOWS, "auto/best"]))
    for object_size, mebibytes in WINDOW_FILES.items():
        # Small objects are streamed, and so are still in the client's cache when the copy ends.
        flush = "; sync b" if object_size < MIB else ""
        flags = ["" if window is None else f"--window {window}" for window in WINDOWS.values()]
        commands = [f"offcopy cp {flag} a b{flush}" for flag in flags]
        with large_file(lab, object_size, mebibytes) as once:
            times = list(lab.medians(commands, once).values())
            streamed = once("cp --reflink=never a b; sync b")
        label = f"{mebibytes * MIB // object_size} x {object_size // KIB} KiB"
        cells = [streamed, *times, times[-1] / min(times)]
        print(f"{label:>16}", *(f"{cell:10.2f}" for cell in cells))


def nfs(lab: Lab) -> None:
    """A file of 200 MiB within an export that can clone, and within one that cannot."""
    trees.numbered_blocks(lab.share / "large", random.Random(1), 200)
    for export, mount in (("xfs", "/mnt/nfs"), ("ext4", "/mnt/nfs-ext4")):
        lab.guest.run(f"cp /mnt/share/large /srv/{export}/a; sync /srv/{export}/a")
        wire: dict[str, float] = {}

        def once(tool: str, export: str = export, mount: str = mount) -> float:
            before = lab.guest.wire_bytes()
            seconds = lab.guest.time(f"{tool} {mount}/a {mount}/b")
            wire[tool] = (lab.guest.wire_bytes() - before) / (200 * MIB)  # noqa: B023
            lab.guest.run(f"cmp /srv/{export}/[ab]; rm {mount}/b")
            return seconds

        own, gnu = lab.medians(["offcopy cp", "cp"], once).values()
        print(
            f"NFS on {export}: offcopy {own:.2f}  cp {gnu:.2f}  ratio {gnu / own:.2f}"
            f"  on the wire {wire['offcopy cp']:.3%}"
        )


def make_tree(lab: Lab) -> None:
    """Folders of 650 files of about 110 KB, as ImageNet has, on the cluster and in the guest."""
    tree, rng = lab.share / "tree", random.Random(1)
    if tree.exists():
        return
    for number in range(lab.options.folders):
        folder = tree / f"n{number:08}"
        folder.mkdir(parents=True)
        for image in range(650):
            (folder / f"{image}.JPEG").write_bytes(rng.randbytes(rng.randrange(20_000, 200_000)))
    with lab.visit() as ceph:
        run("offcopy", "cp", "-r", tree, ceph / "tree")
    run("tar", "-C", lab.share, "-cf", lab.share / "tree.tar", "tree")
    lab.guest.run("""
        mkdir -p /srv/local
        mount -t tmpfs -o size=90% local /srv/local
        tar -C /srv/local -b 2048 -xf /mnt/share/tree.tar
        pfutils --help
    """)


def tree_case(lab: Lab, name: str) -> None:
    """From cold caches until all is on the servers."""
    source, target = TREE_CASES[name]
    original = lab.share / "tree"
    make_tree(lab)

    def once(tool: str) -> float:
        if not target:
            with lab.visit() as ceph:
                run("offcopy", "cp", "-r", original, ceph / "copy")
        lab.remount()
        command = TREE_TOOLS[tool][0 if target else 1].format(source, target)
        seconds = lab.guest.time(f"{command}; sync -f /mnt/ceph")
        lab.remount()
        if target == "/srv/local/copy":
            lab.guest.run("diff -r /srv/local/{tree,copy}; rm -r /srv/local/copy")
        with lab.visit() as ceph:
            if target == "/mnt/ceph/copy":
                run("diff", "-r", original, ceph / "copy")
                run("offcopy", "rm", "-r", ceph / "copy")
            if (ceph / "copy").exists():
                sys.exit(f"{tool} left files behind")
        lab.await_purge(650 * lab.options.folders)
        return seconds

    times = lab.medians(lab.options.tools, once)
    cells = "  ".join(f"{tool} {seconds:.2f}" for tool, seconds in times.items())
    own = times.pop("offcopy", None)
    print(
        f"{name}: {cells}" + (f"  ratio {min(times.values()) / own:.2f}" if own and times else "")
    )


def main() -> None:
    single = {"big-file": big_file, "windows": windows, "nfs": nfs}
    cases = [*single, *TREE_CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=" ".join(cases))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--delay", type=int, default=20, help="ms per round trip, for large files")
    parser.add_argument("--tree-delay", type=int, default=5, help="the same, for the tree")
    parser.add_argument("--folders", type=int, default=4, help="of the tree")
    parser.add_argument(
        "--tools",
        default=["offcopy", "pfutils", "pfutils-tuned"],
        type=lambda names: names.split(","),
        help=f"for the tree, of: {','.join(TREE_TOOLS)}",
    )
    options = parser.parse_args()
    for unknown in {*options.cases, *options.tools} - {*cases, *TREE_TOOLS}:
        parser.error(f"there is no case or tool '{unknown}'")
    chosen = options.cases or cases
    with tempfile.TemporaryDirectory() as work:
        share = Path(work) / "share"
        os.mkdir(share)
        with (
            network.ceph_cluster(Path(work) / "ceph") as cluster,
            network.guest(cluster, nfs="nfs" in chosen, share=share) as guest,
        ):
            lab = Lab(cluster, guest, share, options)
            # Read once, so that no run pays for loading its program from the host.
            guest.run("cp --version; offcopy --version; sync --version")
            for name in chosen:
                guest.delay(options.delay if name in single else options.tree_delay)
                single[name](lab) if name in single else tree_case(lab, name)
                sys.stdout.flush()


if __name__ == "__main__":
    main()
