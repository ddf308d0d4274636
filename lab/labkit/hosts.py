"""Two hosts: network namespaces of our own, joined by laglink, with an sshd in the far one."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from labkit.storage import run

FAR_ADDRESS = "10.78.0.2"


@dataclass
class Hosts:
    """Both see the same files. `ssh` reaches the far host, under any name, from any namespace."""

    folder: Path
    near: str = f"offcopy-near-{os.getpid()}"
    far: str = f"offcopy-far-{os.getpid()}"

    @property
    def ssh(self) -> Path:
        return self.folder / "bin/ssh"

    @property
    def environment(self) -> dict[str, str]:
        return {"PATH": f"{self.ssh.parent}:{os.environ['PATH']}", "HOME": str(self.folder)}

    def traffic(self) -> int:
        """The bytes that have crossed the link, in both directions."""
        shown = json.loads(run("ip", "-n", self.near, "-s", "-j", "link", "show", "lag0"))
        return sum(shown[0]["stats64"][way]["bytes"] for way in ("rx", "tx"))

    def connections(self) -> int:
        """How many the far host has accepted."""
        counted = run(*inside(self.far, "nstat", "--ignore", "--noupdate", "--json"))
        return int(json.loads(counted)["kernel"]["TcpPassiveOpens"])

    def processes(self, namespace: str, name: str) -> list[int]:
        """Only what was started here is in these namespaces."""
        found = []
        for pid in run("ip", "netns", "pids", namespace).split():
            with contextlib.suppress(OSError):
                found += [int(pid)] * (Path(f"/proc/{pid}/comm").read_text().strip() == name)
        return found

    def await_none(self, namespace: str, name: str) -> None:
        deadline = time.monotonic() + 60
        while self.processes(namespace, name):
            if time.monotonic() > deadline:
                raise RuntimeError(f"{name} is still running in {namespace}")
            time.sleep(0.02)

    def await_no_helper(self, name: str = "offcopy") -> None:
        self.await_none(self.far, name)

    def set_link(self, state: str) -> None:
        run("ip", "-n", self.far, "link", "set", "lag0", state)


def inside(namespace: str, *command: object) -> list[str]:
    return ["nsenter", f"--net=/run/netns/{namespace}", *map(str, command)]


@contextlib.contextmanager
def service(
    command: list[str], is_ready: list[str], env: Mapping[str, str] | None = None
) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=env) as process:
        try:
            deadline = time.monotonic() + 30
            while subprocess.run(is_ready, capture_output=True, stdin=quiet, env=env).returncode:
                if time.monotonic() > deadline or process.poll() is not None:
                    raise RuntimeError(f"did not start: {command}")
                time.sleep(0.05)
            yield
        finally:
            process.terminate()


def configure(hosts: Hosts, far_path: str, settings: str) -> None:
    folder = hosts.folder
    for made in (folder / "bin", folder / "home", Path("/run/sshd")):
        made.mkdir(parents=True, exist_ok=True)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    shutil.copy(folder / "key.pub", folder / "authorized_keys")
    (folder / "sshd_config").write_text(
        f"{settings}\nListenAddress {FAR_ADDRESS}\nHostKey {folder}/key\nPidFile none\n"
        f"AuthorizedKeysFile {folder}/authorized_keys\nStrictModes no\nPasswordAuthentication no\n"
        f"KbdInteractiveAuthentication no\nSetEnv HOME={folder}/home PATH={far_path}\n"
    )
    (folder / "known_hosts").write_text(f"{FAR_ADDRESS} {(folder / 'key.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"HostName {FAR_ADDRESS}\nIdentityFile {folder}/key\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\n"
    )
    command = shlex.join(inside(hosts.near, shutil.which("ssh"), "-F", folder / "ssh_config"))
    hosts.ssh.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    hosts.ssh.chmod(0o755)


@contextlib.contextmanager
def linked(hosts: Hosts, rtt_ms: float, mbit: int = 0) -> Iterator[Hosts]:
    """The namespaces and the link alone."""
    with contextlib.ExitStack() as stack:
        for namespace in (hosts.near, hosts.far):
            run("ip", "netns", "add", namespace)
            stack.callback(run, "ip", "netns", "delete", namespace)
        link = ["laglink", hosts.near, hosts.far, str(rtt_ms), str(mbit)]
        stack.enter_context(service(link, inside(hosts.far, "ip", "route", "get", "10.78.0.1")))
        yield hosts


@contextlib.contextmanager
def two_hosts(
    folder: Path,
    rtt_ms: float = 0.2,
    mbit: int = 0,
    far_path: str = "",
    settings: str = "",
    enter: Sequence[object] = (),
) -> Iterator[Hosts]:
    """`far_path` is the far host's PATH, if not ours. `settings` are for its sshd, and `enter` goes
    before that command."""
    hosts = Hosts(folder)
    configure(hosts, far_path or os.environ["PATH"], settings)
    with linked(hosts, rtt_ms, mbit), contextlib.ExitStack() as stack:
        sshd = inside(hosts.far, *enter, "/usr/sbin/sshd", "-D", "-f", folder / "sshd_config")
        stack.enter_context(service(sshd, [str(hosts.ssh), "far", "true"]))
        yield hosts
