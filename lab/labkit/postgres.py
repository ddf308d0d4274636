"""PostgreSQL clusters of the lab's own, each on a private socket."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

OWNER = "postgres"
# A user who has no rights on any cluster.
STRANGER = "daemon"

# pgbench moves the same amount in all four tables in one transaction.
BALANCED = """SELECT count(DISTINCT total) = 1 FROM (
    SELECT sum(abalance) FROM pgbench_accounts UNION ALL
    SELECT sum(tbalance) FROM pgbench_tellers UNION ALL
    SELECT sum(bbalance) FROM pgbench_branches UNION ALL
    SELECT coalesce(sum(delta), 0) FROM pgbench_history) AS totals (total)"""


def environment(**variables: object) -> dict[str, str]:
    """One that names no server and no password but those given."""
    plain = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", "LANG": "C.UTF-8"}
    return plain | {name: str(value) for name, value in variables.items()}


def spawn(*command: object, user: str = "root", **variables: object) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [str(word) for word in command],
        env=environment(**variables),
        cwd="/",
        user=user,
        group=pwd.getpwnam(user).pw_gid,
        extra_groups=[],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output(*command: object, user: str = "root") -> str:
    """What a command that must succeed prints."""
    process = spawn(*command, user=user)
    printed, complaint = process.communicate()
    if process.returncode:
        raise RuntimeError(f"{command} failed: {complaint}{printed}")
    return printed.strip()


def wait_until(is_so: Callable[[], object], seconds: float = 120, pause: float = 0.01) -> None:
    deadline = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{is_so} did not come true")
        time.sleep(pause)


def owned_directory(path: Path) -> Path:
    path.mkdir(mode=0o700)
    shutil.chown(path, OWNER, OWNER)
    return path


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A loopback port that the kernel gives to nobody else, and that a server can still bind."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@dataclass(frozen=True)
class Build:
    """The programs of one of PG_VERSIONS."""

    name: str

    @property
    def major(self) -> int:
        return int(self.name.split("-")[0])

    def __truediv__(self, program: str) -> Path:
        return Path(os.environ["PG_SERVERS"], f"postgresql-{self.name}", "bin", program)

    def initdb(self, data: Path) -> None:
        flags = ["--no-sync", "--data-checksums", "--auth=trust", "--locale=C", "--encoding=UTF8"]
        output(self / "initdb", *flags, owned_directory(data), user=OWNER)

    def sql(self, uri: str, *statements: str) -> str:
        if not uri.startswith("postgresql://"):
            raise ValueError(f"{uri!r} is no URI, and would lead psql to the system's own server")
        commands = [f"--command={statement}" for statement in statements]
        return output(self / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-d", uri, *commands)


@dataclass
class Server:
    build: Build
    data: Path
    # The owner's directory for its socket and log.
    run: Path
    port: int = 6543

    def uri(self, database: str = "postgres", user: str = OWNER) -> str:
        return (
            f"postgresql:///{quote(database, safe='')}?host={self.run}&port={self.port}&user={user}"
        )

    def sql(self, *statements: str, database: str = "postgres") -> str:
        return self.build.sql(self.uri(database), *statements)

    def configure(self, **settings: object) -> None:
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def start(self, *arguments: str, listen: str = "") -> "Server":
        address = [f"--listen_addresses={listen}", f"--port={self.port}", f"-k{self.run}"]
        log, program = self.run / "log", self.build / "postgres"
        command = [program, "-D", self.data, *address, *arguments]
        # pg_ctl would look only ten times a second.
        starter = spawn("sh", "-c", 'exec "$@" >>"$0" 2>&1', log, *command, user=OWNER)

        def is_ready() -> bool:
            if starter.poll() is not None:
                raise RuntimeError(log.read_text())
            with contextlib.suppress(FileNotFoundError):
                lines = (self.data / "postmaster.pid").read_text().split()
                return lines[:1] == [str(starter.pid)] and lines[-1] in ("ready", "standby")
            return False

        self.process = starter
        wait_until(is_ready, pause=0.001)
        return self

    def stop(self, crash: bool = False) -> None:
        if hasattr(self, "process") and self.process.returncode is None:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.communicate()

    def fill(self, scale: int, database: str = "postgres") -> None:
        steps = ["--initialize", "--init-steps=dtgvp", "--quiet", f"--scale={scale}"]
        output(self.build / "pgbench", *steps, self.uri(database))

    def transact(self, count: int) -> None:
        output(self.build / "pgbench", "--no-vacuum", f"--transactions={count}", self.uri())
