"""The manual's own text, run with only its paths changed."""

import os
import re
import signal
from pathlib import Path

import pytest

from labkit.postgres import OWNER, spawn, wait_until

MANUAL = (Path(__file__).parents[3] / "docs/postgres.md").read_text()


def example(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


class Project:
    """A directory with the recipe for a database per test run, and the two files that it names."""

    def __init__(self, site, source):
        self.site, self.directory, self.branches = (
            site,
            site.directory("project"),
            site.directory("runs"),
        )
        recipe = example("sh").replace("/var/lib/postgresql/15/main", str(source.data))
        self.write("recipe", recipe.replace("/var/lib/postgresql", str(self.branches)))
        self.psql = f'{site.build / "psql"} -XqAt "${{DATABASE_URL:?}}" -c'
        self.write("mask.sql", "ALTER TABLE t ADD m int DEFAULT 2")

    def write(self, name, text):
        (self.directory / name).write_text(text)
        (self.directory / name).chmod(0o755)

    def start(self, tests):
        self.write("run-tests", f"#!/bin/sh\n{tests}")
        path = f"{self.site.program.parent}:{os.environ['PATH']}"
        return spawn("env", "-C", self.directory, "sh", "recipe", user=OWNER, PATH=path)

    def assert_no_branch_is_left(self):
        left = set(os.listdir(self.branches)) - {"base"}
        assert (left, self.site.processes(self.branches)) == (set(), [])


@pytest.fixture
def project(site, source):
    source.sql("CREATE DATABASE shop")
    source.sql("CREATE TABLE t AS SELECT 1 AS n", database="shop")
    return Project(site, source)


@pytest.mark.parametrize("status", [0, 3])
def test_the_recipe_gives_a_run_its_own_database(site, source, project, status):
    done = site.finish(project.start(f"{project.psql} 'TABLE t'; exit {status}"), status)
    assert (done.out.splitlines()[1:], source.sql("TABLE t", database="shop")) == (["1|2"], "1")
    project.assert_no_branch_is_left()


def test_the_recipe_cleans_up_after_a_signal(site, project, once):
    process = project.start("echo $PPID >run; touch began; exec sleep 600")
    wait_until((project.directory / "began").exists)
    os.kill(int((project.directory / "run").read_text()), signal.SIGTERM)
    site.finish(process, 128 + signal.SIGTERM)
    project.assert_no_branch_is_left()


def test_the_recipe_runs_nothing_without_a_branch(site, source, project, once):
    """An empty DATABASE_URL would lead most clients to the default server, which is the source."""
    source.sql("DROP DATABASE shop")
    assert "does not exist" in site.finish(project.start("touch ran"), 1).err
    assert not (project.directory / "ran").exists()
    project.assert_no_branch_is_left()


def test_the_role_of_the_manual_can_branch(site, source):
    statements = example("sql")
    if site.build.major < 15:
        older = statements.split("Before version 15: ")[1].strip()
        statements = statements.replace("pg_backup_start, pg_backup_stop", older)
    source.sql(statements)
    assert site.sql(site.branch(source, "-U", "brancher"), "SELECT current_user") == "brancher"


def test_runs_branch_one_base_at_the_same_time(site, source, once):
    base = site.root / "base"
    site.branch(source, "--no-start", name="base")
    source.sql("INSERT INTO t VALUES (2)")
    site.pg("reset", base)
    runs = [site.spawn("branch", base, site.root / name) for name in "ab"]
    uris = [site.finish(run).out.strip() for run in runs]
    assert [site.sql(uri, "SELECT sum(n) FROM t") for uri in uris] == ["3", "3"]
