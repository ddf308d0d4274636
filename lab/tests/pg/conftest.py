"""Every server here is started by a test, on a socket in that test's own directory."""

import contextlib
import fcntl
import itertools
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from labkit import storage
from labkit.postgres import (
    OWNER,
    STRANGER,
    Build,
    Server,
    output,
    owned_directory,
    spawn,
    wait_until,
)

BUILDS = [Build(name) for name in os.environ["PG_VERSIONS"].split()]
FILESYSTEMS = os.environ["PG_FILESYSTEMS"].split()


def pytest_configure():
    """A background job ignores this signal, and so would every run that a test starts."""
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_generate_tests(metafunc):
    """A test runs with each build on the first filesystem, unless its `site` fixture says more."""
    if "place" not in metafunc.fixturenames:
        return
    places = list(itertools.product(BUILDS, FILESYSTEMS))
    if "once" in metafunc.fixturenames:
        places = places[:1]
    elif "everywhere" not in metafunc.fixturenames:
        places = places[:: len(FILESYSTEMS)]
    metafunc.parametrize("place", places, ids=[f"{build.name}-{kind}" for build, kind in places])


@pytest.fixture
def once():
    """Neither the server's version nor the filesystem matters to the test."""


@pytest.fixture
def everywhere():
    """Both matter."""


@pytest.fixture(scope="session")
def depot():
    """A copy of offcopy that any user can run, the filesystems, and a fresh cluster per build."""
    with tempfile.TemporaryDirectory(prefix="offcopy-pg-") as name, contextlib.ExitStack() as stack:
        directory = Path(name)
        directory.chmod(0o755)
        shutil.copy(os.environ["OFFCOPY"], directory / "offcopy")
        for kind in FILESYSTEMS:
            stack.enter_context(storage.filesystem(directory / kind, kind))
            for build in BUILDS:
                fresh = directory / kind / build.name
                if kind == FILESYSTEMS[0]:
                    build.initdb(fresh)
                else:
                    output("cp", "-a", directory / FILESYSTEMS[0] / build.name, fresh)
        yield directory


class Site:
    """A directory of root's, with the servers and branches of one test."""

    def __init__(self, depot, build, kind, stack):
        self.build, self.stack, self.program = build, stack, depot / "offcopy"
        self.shares = kind != "ext4"
        self.fresh = depot / kind / build.name
        self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=depot / kind)))
        self.root.chmod(0o755)
        stack.callback(self.end_strays)

    def server(self, name="source", data=None, **settings):
        """A cluster that is not started yet."""
        server = Server(self.build, data or self.root / name, self.directory(f"{name}.run"))
        if not server.data.exists():
            output("cp", "-a", self.fresh, server.data)
        server.configure(**settings)
        self.stack.callback(server.stop, crash=True)
        return server

    def standby(self, primary, name="standby"):
        data = self.directory(name)
        flags = ["--checkpoint=fast", "--no-sync", "--write-recovery-conf", "-D", data]
        output(self.build / "pg_basebackup", *flags, "-d", primary.uri(), user=OWNER)
        standby = self.server(name).start()
        self.catch_up(standby, primary)
        return standby

    def catch_up(self, standby, primary):
        end = primary.sql("SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: standby.sql(f"SELECT pg_last_wal_replay_lsn() >= '{end}'") == "t")

    def directory(self, name):
        return owned_directory(self.root / name)

    def spawn(self, *arguments, **options):
        process = spawn(self.program, "pg", *arguments, **options)
        self.stack.callback(lambda: process.poll() is None and process.kill())
        return process

    def finish(self, process, status=0):
        process.out, process.err = process.communicate(timeout=120)
        assert process.returncode == status, process.err
        return process

    def pg(self, *arguments, status=0, **options):
        return self.finish(self.spawn(*arguments, **options), status)

    def refused(self, *arguments, status=1, **options):
        done = self.pg(*arguments, status=status, **options)
        assert done.out == ""
        return done.err

    def json(self, *arguments, **options):
        return json.loads(self.pg(*arguments, "--json", **options).out)

    def branch(self, source, *flags, name="branch", **options):
        """Returns the URI."""
        data = getattr(source, "data", source)
        return self.pg("branch", data, self.root / name, *flags, **options).out.strip()

    def sql(self, uri, *statements):
        return self.build.sql(uri, *statements)

    @contextlib.contextmanager
    def held(self, source, *arguments, gate="global/gate"):
        """Runs offcopy, which waits in the midst of its first copy until the block ends."""
        path = source.data / gate
        path.touch()
        with path.open() as file:
            # Opening a leased file waits for the holder, who is told by a signal that does nothing.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGWINCH)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            process = self.spawn(*(arguments or ["branch", source.data, self.root / "branch"]))

            def has_arrived():
                assert process.poll() is None, process.communicate()
                return fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK

            wait_until(has_arrived)
            yield process

    def processes(self, directory, prefix=""):
        """Those that work below a directory, as all of a server's do."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                cwd = (process / "cwd").readlink()
                if cwd.is_relative_to(directory) and str(cwd.relative_to(directory)).startswith(
                    prefix
                ):
                    found.append(int(process.name))
        return found

    def assert_no_trace(self, source, name="branch"):
        assert not (self.root / name).exists()
        assert self.processes(self.root / name) == []
        assert source.sql("SELECT count(*) FROM pg_replication_slots") == "0"
        ours = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'offcopy'"
        assert source.sql(ours) == "0"

    def run_directories(self):
        return sorted(self.root.glob("offcopy-run-*"))

    def processes_of_runs(self):
        """A directory that was removed under a process still shows as that process's own."""
        return self.processes(self.root, "offcopy-run-")

    def assert_no_run_is_left(self, source):
        assert self.run_directories() == self.processes_of_runs() == []
        self.assert_no_trace(source)

    def with_sudo_rights(self, *command):
        """Starts a command as STRANGER, in a mount namespace where sudo admits that user."""
        rules = self.root / "sudoers"
        rules.write_text(f"Defaults !fqdn\n{STRANGER} ALL=(root) NOPASSWD: ALL\n")
        rules.chmod(0o440)
        become = ["setpriv", "--reuid", STRANGER, "--regid", STRANGER, "--init-groups"]
        script = 'mount --bind "$0" /etc/sudoers && exec "$@"'
        return spawn("unshare", "--mount", "sh", "-c", script, rules, *become, *command)

    def drop_all(self, parent):
        for record in list(parent.glob("*/offcopy-branch.json")):
            spawn(self.program, "pg", "drop", record.parent).communicate()

    def end_strays(self):
        self.drop_all(self.root)
        left = self.processes(self.root)
        for pid in left:
            os.kill(pid, signal.SIGQUIT)
        assert left == []


@pytest.fixture
def site(depot, place, stack):
    return Site(depot, *place, stack)


@pytest.fixture
def source(site):
    """A running cluster with one row in the table `t`."""
    server = site.server().start()
    server.sql("CREATE TABLE t AS SELECT 1 AS n")
    return server
