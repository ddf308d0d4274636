"""offcopy.pg and the pytest fixture, from the wheel, with the manual's own examples."""

import os
import re
import signal
import zipfile
from pathlib import Path

import pytest

from labkit.postgres import OWNER, STRANGER, output, spawn, wait_until

MANUAL = (Path(__file__).parents[3] / "docs/postgres.md").read_text()

SUITE = """
import os
import pytest
from sqlalchemy import Column, Integer, String, text
from sqlalchemy.orm import Session, declarative_base

Base = declarative_base()

class Order(Base):
    __tablename__ = "orders"
    id = Column(Integer, primary_key=True)
    test = Column(String)

@pytest.mark.parametrize("n", range(8))
def test_order(engine, pg_branch, worker_id, n):
    with Session(engine) as session:
        session.execute(text("ALTER TABLE orders ADD IF NOT EXISTS test text"))
        session.add(Order(test=f"{worker_id}-{n}"))
        session.commit()
        seen = [order.test for order in session.query(Order).filter(Order.test.isnot(None))]
        assert session.execute(text("SELECT current_user")).scalar() == "tests"
    assert os.environ["DATABASE_URL"] == pg_branch.uri and "PGSSLMODE" not in os.environ
    with open(f"results/{n}", "w") as file:
        print(os.getuid(), worker_id, pg_branch.path, *seen, file=file)
"""


def example(language, number=0):
    return re.findall(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[number]


@pytest.fixture(scope="session")
def python(depot):
    """One that any user can run, with the wheel and Debian's packages."""
    output(
        "/usr/bin/python3", "-m", "venv", "--without-pip", "--system-site-packages", depot / "venv"
    )
    with zipfile.ZipFile(os.environ["OFFCOPY_WHEEL"]) as wheel:
        wheel.extractall(next(depot.glob("venv/lib/*/site-packages")))
    return depot / "venv/bin/python"


@pytest.fixture
def base(site, source, once):
    source.sql("CREATE DATABASE shop")
    source.sql("CREATE TABLE orders (id serial PRIMARY KEY)", database="shop")
    site.branch(source, "--no-start", name="base")
    return site.root / "base"


@pytest.fixture
def project(site, base):
    directory = site.root / "project"
    (directory / "results").mkdir(parents=True)
    (directory / "pytest.ini").write_text(
        example("ini").replace("/var/lib/postgresql", str(site.root))
    )
    (directory / "conftest.py").write_text(example("python", 1))
    (directory / "test_orders.py").write_text(SUITE)
    output("chown", "-R", STRANGER, directory)
    return directory


@pytest.mark.parametrize("scope", ["test", "worker", "session"])
def test_a_suite_runs_on_four_workers_as_another_user(site, source, python, project, scope):
    command = ["env", "-C", project, "PGSSLMODE=require", python, "-m", "pytest", "-n4"]
    done = site.with_sudo_rights(*command, f"--offcopy-pg-scope={scope}")
    printed = done.communicate(timeout=300)
    assert done.returncode == 0 and "8 passed" in printed[0], printed
    rows = [(project / f"results/{n}").read_text().split() for n in range(8)]
    assert {int(row[0]) for row in rows} == {project.stat().st_uid}
    assert len({row[1] for row in rows}) == 4
    assert len({row[2] for row in rows}) == {"test": 8, "worker": 4, "session": 1}[scope]
    if scope == "session":
        assert max(len(row[3:]) for row in rows) == 8
    for n, (_, worker, _, *seen) in enumerate(rows):
        assert scope != "test" or seen == [f"{worker}-{n}"]
        assert scope != "worker" or all(name.startswith(worker) for name in seen)
    site.assert_no_run_is_left(source)


def test_the_fixture_says_what_it_lacks(site, python, project):
    def complaint(*flags):
        command = ["env", "-C", project, python, "-m", "pytest", "-x", *flags]
        process = spawn(*command, user=STRANGER)
        printed = "".join(process.communicate())
        assert process.returncode not in (0, 3)
        return printed

    assert "--offcopy-pg-sudo" in complaint("-ooffcopy_pg_sudo=false")
    assert "needs offcopy_pg_source" in complaint("-ooffcopy_pg_source=")
    assert "test, worker, session" in complaint("--offcopy-pg-scope=module")


def test_the_manuals_block_has_a_branch(site, source, python, base):
    script = example("python").replace("/var/lib/postgresql", str(site.root))
    assert output(python, "-c", script) == "(0,)"
    site.assert_no_run_is_left(source)


def test_a_block_drops_its_branch_however_it_ends(site, source, python, base):
    parent = site.directory("runs")
    script = f"""
import os, offcopy, psycopg2, pytest
options = dict(parent="{parent}", dbname="shop", settings={{"work_mem": "5MB"}})
with pytest.raises(KeyError), offcopy.pg.branch("{base}", port=0, role="app", **options) as one:
    login = dict(host=one.host, port=one.port, dbname=one.dbname, user=one.user)
    cursor = psycopg2.connect(**login, password=one.password).cursor()
    cursor.execute("SELECT current_user, current_setting('work_mem')")
    assert cursor.fetchone() == ("app", "5MB") and one.password not in repr(one)
    raise KeyError
assert not one.path.exists() and "DATABASE_URL" not in os.environ
with pytest.raises(offcopy.pg.BranchError, match='"shop"'):
    offcopy.pg.branch("{base}", parent="{parent}", dbname="shpo").__enter__()
with offcopy.pg.branch("{base}", **options) as two:
    print(two.path.parent, two.password, flush=True)
    os.kill(os.getpid(), 9)
"""
    done = site.finish(spawn(python, "-c", script, user=OWNER), -signal.SIGKILL)
    assert done.out == f"{parent} None\n"
    wait_until(lambda: os.listdir(parent) == [])
    assert site.processes(parent) == []
