"""Branches of PostgreSQL clusters that last as long as a `with` block.

    with offcopy.pg.branch("/var/lib/postgresql/base", dbname="shop") as branch:
        engine = sqlalchemy.create_engine(branch.uri)

Each branch is held by an `offcopy pg run` in a process of its own. That process can act as the
cluster's owner without changing this one, and drops the branch even if this one is killed.
"""

from __future__ import annotations

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal, Union

__all__ = ["Branch", "BranchError", "branch"]

_Path = Union[str, "os.PathLike[str]"]

# The command that is run on the branch. It prints its environment and an empty entry, then waits
# for a line or for the end of its input. It outlasts Ctrl-C, for the sake of the caller's cleanup.
_HOLD = r'trap "" INT; env -0; printf "\000"; read -r line; exit 0'
# Runs this very package, whatever sudo does to the environment.
_MAIN = "import sys; sys.path.insert(0, sys.argv.pop(1)); import offcopy.__main__ as m; m.main()"

_log = logging.getLogger(__name__)


class BranchError(RuntimeError):
    """A branch could not be made or dropped. The message is offcopy's own."""


@dataclass(frozen=True)
class Branch:
    """A running branch, and how to connect to it."""

    environ: Mapping[str, str] = field(repr=False)
    """`DATABASE_URL` and the `PG*` variables, as `offcopy pg run` sets them."""

    @property
    def uri(self) -> str:
        return self.environ["DATABASE_URL"]

    @property
    def host(self) -> str:
        """An IP address, or the directory of the socket."""
        return self.environ["PGHOST"]

    @property
    def port(self) -> int:
        return int(self.environ["PGPORT"])

    @property
    def dbname(self) -> str:
        return self.environ["PGDATABASE"]

    @property
    def user(self) -> str:
        return self.environ["PGUSER"]

    @property
    def password(self) -> str | None:
        return self.environ.get("PGPASSWORD")

    @property
    def path(self) -> Path:
        """The branch's directory."""
        return Path(self.environ["OFFCOPY_BRANCH"])

    def __repr__(self) -> str:
        return f"<Branch {self.path}>"


@contextlib.contextmanager
def branch(
    source: _Path,
    *,
    dbname: str | None = None,
    username: str | None = None,
    role: str | None = None,
    init: _Path | None = None,
    port: int | None = None,
    listen: str | None = None,
    settings: Mapping[str, object] | None = None,
    parent: _Path | None = None,
    bindir: _Path | None = None,
    preload: bool = False,
    reflink: Literal["auto", "always", "never"] = "auto",
    sudo: bool = False,
    program: _Path | None = None,
) -> Iterator[Branch]:
    """Branches the cluster in `source`, and drops the branch when the block ends.

    The keywords are the flags of `offcopy pg run`: `settings` is `--set` and `parent` is `--in`.
    `sudo` runs offcopy through `sudo -n`, for a user who is neither root nor the cluster's owner.
    `program` names an `offcopy` command to run in place of this package's.

    Notices, such as why blocks could not be shared, go to the logger `offcopy.pg`.
    """
    flags = {
        "dbname": dbname,
        "username": username,
        "role": role,
        "init": init and os.fspath(init),
        "port": port,
        "listen": listen,
        "in": parent and os.fspath(parent),
        "bindir": bindir and os.fspath(bindir),
        "reflink": reflink,
    }
    words = [*_offcopy(sudo, program), "pg", "run", os.path.join(os.getcwd(), source)]
    words += [f"--{name}={value}" for name, value in flags.items() if value is not None]
    words += [f"--set={name}={value}" for name, value in (settings or {}).items()]
    words += ["--preload"] * preload
    words += ["--progress=never", "--", "/bin/sh", "-c", _HOLD]

    with tempfile.TemporaryFile() as messages:
        pipe = subprocess.PIPE
        with subprocess.Popen(words, bufsize=0, stdin=pipe, stdout=pipe, stderr=messages) as holder:
            assert holder.stdin and holder.stdout
            try:
                environ = _read_environment(holder.stdout)
                if environ:
                    notices = _text(messages)
                    for notice in notices.splitlines():
                        _log.warning("%s", notice)
                    yield Branch(environ)
            finally:
                # A line, because a forked child may keep the pipe open.
                with contextlib.suppress(BrokenPipeError):
                    holder.stdin.write(b"\n")
                holder.wait()
        if not environ:
            raise BranchError(_failure(_text(messages), holder.returncode))
        if holder.returncode:
            raise BranchError(_failure(_text(messages)[len(notices) :], holder.returncode))


def _offcopy(sudo: bool, program: _Path | None) -> list[str]:
    packages = str(Path(__file__).parent.parent)
    words = [os.fspath(program)] if program else [sys.executable, "-IB", "-c", _MAIN, packages]
    if not sudo or os.geteuid() == 0:
        return words
    # They may hold the login for a running source.
    kept = ",".join(name for name in os.environ if name.startswith("PG"))
    return ["sudo", "-n", *([f"--preserve-env={kept}"] if kept else []), "--", *words]


def _read_environment(output: IO[bytes]) -> dict[str, str]:
    """The branch's variables, or none if offcopy has ended without a branch."""
    printed = b""
    while not printed.endswith(b"\0\0"):
        more = output.read(1 << 16)
        if not more:
            return {}
        printed += more
    pairs = (entry.partition("=") for entry in os.fsdecode(printed).split("\0"))
    return {
        name: value
        for name, _, value in pairs
        if name.startswith("PG") or name in ("DATABASE_URL", "OFFCOPY_BRANCH")
    }


def _text(file: IO[bytes]) -> str:
    # The writer shares this file's position, so that must not move.
    return os.pread(file.fileno(), 1 << 20, 0).decode(errors="replace")


def _failure(messages: str, status: int) -> str:
    text, wants_sudo, _ = messages.partition("offcopy pg: to act as the cluster's owner")
    hint = "\nto act as the cluster's owner, pass sudo=True, or give pytest --offcopy-pg-sudo"
    return (text.strip() or f"offcopy ended with status {status}") + (hint if wants_sudo else "")
