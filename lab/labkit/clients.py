"""The kernel's network clients in a guest, and the requests that their servers count.

The servers' counters are read, because a client's belong to one mount and a tool may make mounts
of its own.
"""

import contextlib
import re
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from labkit.network import MOUNT_CEPH, Cluster, Guest

# The files in each of the trees /run/flat (one directory) and /run/tree (twenty).
FILES = 300
WITHOUT_THE_RIGHT_TO_MOUNT = "setpriv --bounding-set -sys_admin"
# In a count of requests, the key for all of them.
TOTAL = "total"

# RFC 8881 and RFC 8276. Every request has one SEQUENCE, and may hold several of the others.
NFS4_OPERATIONS = {
    3: "ACCESS", 4: "CLOSE", 5: "COMMIT", 6: "CREATE", 8: "DELEGRETURN", 9: "GETATTR", 11: "LINK",
    15: "LOOKUP", 18: "OPEN", 25: "READ", 26: "READDIR", 28: "REMOVE", 29: "RENAME", 34: "SETATTR",
    38: "WRITE", 53: TOTAL, 60: "COPY", 68: "READ_PLUS", 69: "SEEK", 71: "CLONE", 72: "GETXATTR",
    73: "SETXATTR", 74: "LISTXATTRS",
}  # fmt: skip
# RFC 1813.
NFS3_PROCEDURES = """NULL GETATTR SETATTR LOOKUP ACCESS READLINK READ WRITE CREATE MKDIR SYMLINK
    MKNOD REMOVE RMDIR RENAME LINK READDIR READDIRPLUS FSSTAT FSINFO PATHCONF COMMIT"""


@dataclass
class Client:
    guest: Guest
    mount: str
    # Where the guest sees the files past the client's cache, once `forget` has run.
    server: str

    def requests(self) -> Counter[str]:
        """What the server has answered so far, by kind and in all."""
        raise NotImplementedError

    def flush_command(self) -> str:
        """Waits for what the client still holds after every file was closed."""
        return "true"

    def forget(self) -> None:
        """Empties the client's cache of names and attributes."""
        self.guest.run("echo 2 >/proc/sys/vm/drop_caches")

    @contextlib.contextmanager
    def counting(self) -> Iterator[Counter[str]]:
        """Gives a count that holds the block's requests once it has ended."""
        counted: Counter[str] = Counter()
        before = self.requests()
        yield counted
        counted.update(self.requests() - before)


def nfsd_counters(guest: Guest) -> dict[str, list[int]]:
    rows = map(str.split, guest.run("grep -E '^(rpc|proc)' /proc/net/rpc/nfsd").splitlines())
    return {name: list(map(int, numbers)) for name, *numbers in rows}


class Nfs4(Client):
    def requests(self) -> Counter[str]:
        counts = nfsd_counters(self.guest)["proc4ops"][1:]
        return Counter({name: counts[number] for number, name in NFS4_OPERATIONS.items()})


class Nfs3(Client):
    def requests(self) -> Counter[str]:
        rows = nfsd_counters(self.guest)
        counts = Counter(dict(zip(NFS3_PROCEDURES.split(), rows["proc3"][1:], strict=True)))
        total = rows["rpc"][0] - sum(rows["proc4"][1:])
        # Access control lists have a protocol of their own, which only the sum includes.
        return counts + Counter({"ACL": total - counts.total(), TOTAL: total})


class Smb(Client):
    def requests(self) -> Counter[str]:
        """Each part of a compound request counts, although they share a round trip."""
        # The client puts off a close by up to five seconds, and smbd its report by one.
        time.sleep(7)
        found = re.findall(r"smb2_(\w+)_count:\s+(\d+)", self.guest.run("smbstatus --profile"))
        counts = Counter({name.upper(): int(count) for name, count in found})
        return counts + Counter({TOTAL: counts.total()})


@dataclass
class CephFs(Client):
    cluster: Cluster

    def requests(self) -> Counter[str]:
        """Requests and capability messages to the MDS, and reads and writes at the OSDs."""
        mds = self.cluster.counters("mds.a")
        counts = Counter({"CAPS": mds["mds"]["handle_client_caps"]})
        for name, latency in mds["mds_server"].items():
            if kind := re.fullmatch(r"req_(\w+)_latency", name):
                counts[kind[1].upper()] = latency["avgcount"]
        for number in range(3):
            osd = self.cluster.counters(f"osd.{number}")["osd"]
            counts.update(OSD_READ=osd["op_r"], OSD_WRITE=osd["op_w"])
        # The MDS writes its own journal to the OSDs.
        own = mds["objecter"]
        counts.subtract({"OSD_READ": own["op_r"], "OSD_WRITE": own["op_w"]})
        return Counter({**counts, TOTAL: counts.total()})

    def flush_command(self) -> str:
        return f"sync -f {self.mount}"

    def forget(self) -> None:
        self.guest.run(f"umount {self.mount}; {MOUNT_CEPH} {self.mount} -o name=admin,copyfrom")


CLIENTS = ["nfs4.2", "nfs3", "cephfs", "smb"]


def client(name: str, guest: Guest, cluster: Cluster | None = None) -> Client:
    if name == "cephfs" and cluster:
        return CephFs(guest, "/mnt/ceph", "/mnt/ceph", cluster)
    kind, mount = {"nfs4.2": (Nfs4, "nfs"), "nfs3": (Nfs3, "nfs3"), "smb": (Smb, "smb")}[name]
    return kind(guest, f"/mnt/{mount}", "/srv/xfs")


def install(guest: Guest, *programs: str) -> None:
    """Puts programs into the guest's /run, so that no run pays for loading one from the host."""
    for program in programs:
        guest.run(f"install {shutil.which(program)} /run/")


def make_trees(guest: Guest) -> None:
    """/run/flat and /run/tree, with files of 4 KiB."""
    guest.run(
        "cd /run; mkdir flat tree tree/{1..20}"
        "; head -c 4096 /dev/urandom | tee flat/{1..300} tree/{1..20}/{1..15} >/dev/null"
    )


def per_file(requests: Counter[str], files: int = FILES) -> str:
    """The requests a file, and the kinds that amount to a tenth of one."""
    shares = {kind: count / files for kind, count in sorted(requests.items())}
    total = shares.pop(TOTAL, 0)
    kinds = (f"{kind}:{share:.1f}" for kind, share in shares.items() if share >= 0.1)
    return " ".join([f"{total:.2f}", *kinds])
