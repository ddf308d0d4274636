"""The pytest fixture `pg_branch`: a branch for each session, xdist worker or test."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any, Literal

import pytest

from offcopy import pg

# Each is `offcopy_pg_NAME` in the configuration file, and `--offcopy-pg-NAME` on the command line.
_OPTIONS = {
    "source": "the data directory or the branch that pg_branch copies",
    "scope": "who gets a branch: each 'test', each xdist 'worker' (the default) or the 'session'",
    "dbname": "the database to connect to",
    "username": "the role that logs in to a running source",
    "role": "the role to hand out, which is no superuser",
    "init": "an SQL file to run before anyone can connect",
    "port": "the TCP port; 0 picks a free one",
    "listen": "the IP address to listen on",
    "parent": "the directory to make branches in, instead of beside the source",
    "bindir": "the directory of the postgres program",
    "program": "the offcopy command to run, instead of this package's",
}
_PATHS = ("source", "init", "parent", "bindir")
_SCOPES = ("test", "worker", "session")
# The key under which the xdist controller tells its workers of the session's branch.
_SHARED = "offcopy_pg_environ"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("offcopy", "PostgreSQL branches")
    for name, about in _OPTIONS.items():
        group.addoption(f"--offcopy-pg-{name}", metavar=name.upper(), help=about)
        parser.addini(f"offcopy_pg_{name}", about)
    about = "run offcopy through 'sudo -n'"
    group.addoption("--offcopy-pg-sudo", action="store_true", help=about)
    parser.addini("offcopy_pg_sudo", about, type="bool", default=False)
    parser.addini("offcopy_pg_settings", "server settings, a NAME=VALUE a line", type="linelist")


def pytest_configure(config: pytest.Config) -> None:
    if _scope(config) not in _SCOPES:
        raise pytest.UsageError(f"offcopy_pg_scope must be one of {', '.join(_SCOPES)}")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Runs in the xdist controller, which holds a branch that all workers share."""
    if _scope(node.config) == "session" and _option(node.config, "source"):
        node.workerinput[_SHARED] = dict(_shared_branch(node.config).environ)


@functools.cache
def _shared_branch(config: pytest.Config) -> pg.Branch:
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    try:
        return stack.enter_context(_branch(config))
    except pg.BranchError as error:
        raise pytest.UsageError(str(error)) from None


def _option(config: pytest.Config, name: str) -> str | None:
    """A path is relative to where it was written: the command line or the configuration file."""
    key = f"offcopy_pg_{name}"
    value, base = config.getoption(key), config.invocation_params.dir
    if value is None:
        value, base = config.getini(key), config.inipath.parent if config.inipath else base
    if value == "":
        return None
    return str(base / value if name in _PATHS else value)


def _scope(config: pytest.Config) -> str:
    return _option(config, "scope") or "worker"


def _fixture_scope(fixture_name: str, config: pytest.Config) -> Literal["function", "session"]:
    # To pytest, each xdist worker is a session.
    return "function" if _scope(config) == "test" else "session"


def _branch(config: pytest.Config) -> contextlib.AbstractContextManager[pg.Branch]:
    options: dict[str, Any] = {name: _option(config, name) for name in _OPTIONS if name != "scope"}
    if options["source"] is None:
        raise pg.BranchError("pg_branch needs offcopy_pg_source, or --offcopy-pg-source")
    settings = (line.partition("=") for line in config.getini("offcopy_pg_settings"))
    return pg.branch(
        settings={name: value for name, _, value in settings},
        sudo=config.getoption("offcopy_pg_sudo") or config.getini("offcopy_pg_sudo"),
        **options,
    )


@pytest.fixture(scope=_fixture_scope)
def pg_branch(pytestconfig: pytest.Config) -> Iterator[pg.Branch]:
    """A branch of `offcopy_pg_source`. `DATABASE_URL` and the `PG*` variables lead to it."""
    shared = getattr(pytestconfig, "workerinput", {}).get(_SHARED)
    with contextlib.ExitStack() as stack:
        try:
            branch = pg.Branch(shared) if shared else stack.enter_context(_branch(pytestconfig))
        except pg.BranchError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        # offcopy has left out those that would lead to another server.
        for name in [name for name in os.environ if name.startswith("PG")]:
            patch.delenv(name)
        for name, value in branch.environ.items():
            patch.setenv(name, value)
        yield branch
