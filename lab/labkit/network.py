"""Real CephFS, NFS and SMB: a cluster on this host, and a guest with the kernel's clients.

    with ceph_cluster(work / "ceph") as cluster, guest(cluster, nfs=True) as client:
        client.run("offcopy cp /mnt/ceph/a /mnt/ceph/b")
        assert (cluster.mount / "b").exists()

lab/setup/network.sh installs what this needs. The guest is emulated, so a boot takes a quarter of
a minute and programs run some twenty times slower: boot once, and prepare and check on the host.
"""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from labkit.storage import run

LAB = Path(__file__).resolve().parent.parent
# Seconds for a boot or a script, on a machine that is busy with other things.
PATIENCE = 900

MOUNT_CEPH = "busybox mount -t ceph 10.77.0.1:6789:/"
MOUNT_NFS = "busybox mount -t nfs4 -o addr=127.0.0.1,clientaddr=127.0.0.1"
MOUNT_SMB = "mount --internal-only -t cifs -o vers=3.1.1,ip=127.0.0.1,sec=none,mfsymlinks"

# Runs each NUL-terminated script from the channel, and answers with its status and output.
AGENT = r"""
exec 3<>"$(echo /dev/vport*p1)"
echo ready >&3
while IFS= read -rd '' -u 3 script && [[ $script ]]; do
    bash -euo pipefail -c "$script" </dev/null >/run/stdout 2>/run/stderr 3>&-
    echo $? $(stat -c %s /run/stdout /run/stderr) >&3
    cat /run/stdout /run/stderr >&3
    rm /run/stdout /run/stderr
done
"""


@dataclass(frozen=True)
class Cluster:
    folder: Path

    @property
    def mount(self) -> Path:
        """The file system, through ceph-fuse."""
        return self.folder / "mnt"

    def run(self, *command: object) -> str:
        """Runs a command, such as `ceph -s`, in the cluster's network namespace."""
        return run(LAB / "ceph-lab", "exec", self.folder, *command)

    def counters(self, daemon: str) -> Any:
        """The performance counters of a daemon such as `mds.a`. `ceph daemon` is slow to start."""
        with socket.socket(socket.AF_UNIX) as admin:
            admin.connect(f"{self.folder}/cluster/run/ceph-{daemon}.asok")
            admin.sendall(b'{"prefix": "perf dump"}\0')
            with admin.makefile("rb") as answer:
                return json.loads(answer.read(int.from_bytes(answer.read(4), "big")))

    def delay(self, most_ms: int) -> None:
        """Has the OSDs hold each client's message for a random time up to this."""
        run(LAB / "ceph-lab", "delay", self.folder, most_ms)

    @contextlib.contextmanager
    def fuse_client(self, point: Path) -> Iterator[Path]:
        """A further ceph-fuse mount, which is a client of its own with its own cache."""
        point.mkdir(exist_ok=True)
        command = map(str, [LAB / "ceph-lab", "exec", self.folder, "ceph-fuse", "-f", point])
        with subprocess.Popen(list(command), stderr=subprocess.DEVNULL) as client:
            while not point.is_mount():
                if client.poll() is not None:
                    raise RuntimeError(f"ceph-fuse did not mount {point}")
                time.sleep(0.05)
            try:
                yield point
            finally:
                # The client ends once it has written everything out.
                run("umount", "--lazy", point)


@contextlib.contextmanager
def ceph_cluster(folder: Path) -> Iterator[Cluster]:
    """A new cluster that keeps its data in memory."""
    run(LAB / "ceph-lab", "up", folder)
    try:
        yield Cluster(folder)
    finally:
        run(LAB / "ceph-lab", "down", folder)


class Guest:
    """A running guest. `lab/guest-lab --help` says what is mounted where."""

    def __init__(self, channel: socket.socket, answers: BinaryIO, links: dict[str, float]) -> None:
        self._channel = channel
        self._answers = answers
        self._links = links

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        """Runs a bash script as root, with `set -euo pipefail` and the host's PATH."""
        path = shlex.quote(os.environ["PATH"])
        self._channel.sendall(f"PATH={path}:$PATH\n{script}\0".encode())
        header = self._answers.readline()
        if not header:
            raise RuntimeError(f"the guest ended while it ran: {script}")
        status, *sizes = map(int, header.split())
        stdout, stderr = (self._answers.read(size).decode(errors="replace") for size in sizes)
        return subprocess.CompletedProcess(script, status, stdout, stderr)

    def run(self, script: str) -> str:
        """Runs a script that must succeed, and returns its output."""
        done = self.attempt(script)
        if done.returncode:
            raise RuntimeError(f"status {done.returncode} of: {script}\n{done.stdout}{done.stderr}")
        return done.stdout

    def time(self, command: str) -> float:
        """Seconds by the guest's clock, from before the program starts."""
        script = f"start=$EPOCHREALTIME; {{ {command}; }} >&2; echo $start $EPOCHREALTIME"
        start, end = map(float, self.run(script).split())
        return end - start

    def wire_bytes(self) -> int:
        """All that has been sent to and received from the cluster and the NFS server so far."""
        counters = "/sys/class/net/{lo/statistics/tx,eth[0]/statistics/[rt]x}_bytes"
        return sum(map(int, self.run(f"shopt -s nullglob; cat {counters}").split()))

    def delay(self, round_trip_ms: int) -> None:
        """Adds this much to every round trip to the cluster and to the guest's servers."""
        for link, share in self._links.items():
            microseconds = int(round_trip_ms * 1000 * share)
            self.run(f"tc qdisc replace dev {link} root netem delay {microseconds}us limit 100000")


@contextlib.contextmanager
def guest(
    cluster: Cluster | None = None,
    *,
    nfs: bool = False,
    nfs3: bool = False,
    smb: bool = False,
    zfs: bool = False,
    share: Path | None = None,
) -> Iterator[Guest]:
    """Boots a guest. It sees the host's files read-only, and may write `share` at /mnt/share."""
    wanted = {"--nfs": nfs, "--nfs3": nfs3, "--smb": smb, "--zfs": zfs}
    options: list[str | Path] = [flag for flag in wanted if wanted[flag]]
    options += ["--ceph", cluster.folder] if cluster else []
    options += ["--share", share] if share else []
    # A packet passes the loopback's queue in both directions, and the cluster link's in one.
    links = ({"lo": 0.5} if nfs or nfs3 or smb else {}) | ({"eth0": 1.0} if cluster else {})
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/channel")
        listener.listen()
        machine = subprocess.Popen(
            [LAB / "guest-lab", "--channel", f"{folder}/channel", *options, "bash", "-c", AGENT],
            env={"LAB_TIMEOUT": "7200", **os.environ},
        )
        try:
            with accept(listener, machine) as channel, channel.makefile("rb") as answers:
                if answers.readline() != b"ready\n":
                    raise RuntimeError("the guest did not boot")
                yield Guest(channel, answers, links)
                channel.sendall(b"\0")
                machine.wait(PATIENCE)
        finally:
            machine.terminate()
            machine.wait()


def accept(listener: socket.socket, machine: subprocess.Popen[bytes]) -> socket.socket:
    listener.settimeout(0.2)
    while machine.poll() is None:
        with contextlib.suppress(TimeoutError):
            channel = listener.accept()[0]
            channel.settimeout(PATIENCE)
            return channel
    raise RuntimeError("the guest did not start")


def set_layout(path: Path, object_size: int, stripe_unit: int = 0, stripe_count: int = 1) -> None:
    """Sets the striping of an empty file, or of what is created in a folder, through ceph-fuse."""
    unit = stripe_unit or object_size
    layout = f"stripe_unit={unit} stripe_count={stripe_count} object_size={object_size}"
    os.setxattr(path, f"ceph.{'dir' if path.is_dir() else 'file'}.layout", layout.encode())
