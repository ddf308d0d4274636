"""Copies of one database inside a cluster."""

import signal

from labkit.postgres import BALANCED, output, reserved_port, spawn, wait_until
from labkit.storage import used_bytes

CAN_CLONE = "SELECT 'clone' = ANY (enumvals) FROM pg_settings WHERE name = 'file_copy_method'"


def test_a_clone_takes_no_space_or_says_why_it_does(site, source, everywhere):
    source.sql("CREATE DATABASE shop")
    source.fill(2, "shop")
    source.sql("CHECKPOINT")
    can_clone = source.sql(CAN_CLONE) == "t"
    before = used_bytes(site.root)
    report = site.json("clone", "shop", "trial", "-d", source.uri())
    size = int(source.sql("SELECT pg_database_size('trial')"))
    if not site.shares:
        assert "has no reflinks" in report["notes"][0] and report["bytes"]["shared"] == 0
    else:
        assert report["notes"] == [] if can_clone else "deduplication" in report["notes"][0]
        assert report["bytes"]["shared"] > 0.95 * size
        wait_until(lambda: used_bytes(site.root) - before < size / 4)
    source.sql("DELETE FROM pgbench_accounts", "CHECKPOINT", database="shop")
    source.stop()
    source.start()
    assert (
        source.sql("SELECT count(*) FROM pgbench_accounts", BALANCED, database="trial")
        == "200000\nt"
    )

    demand = ["clone", "trial", "demanded", "--reflink=always", "-d", source.uri()]
    if site.shares and can_clone:
        site.pg(*demand)
    else:
        assert "share" in site.refused(*demand)
        assert source.sql("SELECT count(*) FROM pg_database WHERE datname = 'demanded'") == "0"


def test_names_stay_names(site, source):
    template, new, role = 'A "b"; --\\', "it's é\n; DROP DATABASE postgres", "The Owner"
    source.sql('CREATE DATABASE "A ""b""; --\\"', f'CREATE ROLE "{role}"')
    site.pg("clone", template, new, "--owner", role, "-d", source.uri())
    owner = "SELECT datdba::regrole FROM pg_database WHERE datname = current_database()"
    assert source.sql(owner, database=new) == f'"{role}"'
    for names, why in [
        ((template, new), "exists already"),
        (("absent", "new"), "no database"),
        ((template, "n" * 64), "63 bytes"),
    ]:
        assert why in site.refused("clone", *names, "-d", source.uri())


def test_the_database_that_is_connected_to_can_be_the_template(site, source, once):
    site.pg("clone", "postgres", "new", "-d", source.uri())
    assert source.sql("TABLE t", database="new") == "1"


def test_a_template_in_use_has_its_connections_named(site, source, stack):
    source.sql("CREATE DATABASE shop")
    sleep = [site.build / "psql", "-X", source.uri("shop"), "-c", "SELECT pg_sleep(600)"]
    stack.callback(spawn(*sleep, PGAPPNAME="the-till").kill)
    process = "SELECT pid FROM pg_stat_activity WHERE application_name = 'the-till'"
    wait_until(lambda: source.sql(process))
    complaint = site.refused("clone", "shop", "new", "-d", source.uri())
    assert f"process {source.sql(process)}, user postgres, application the-till" in complaint
    assert "offcopy pg branch" in complaint


def test_sql_alone_is_enough(site, stack):
    """As with a server in a container: the user has a port, and cannot reach the files."""
    source = site.server()
    source.port = stack.enter_context(reserved_port())
    source.start(listen="127.0.0.1").sql("CREATE ROLE ann LOGIN CREATEDB")
    uri = f"postgresql://ann@127.0.0.1:{source.port}/postgres"
    report = site.json("clone", "template1", "new", "-d", uri, user="nobody")
    if source.sql(CAN_CLONE) == "t":
        assert report["notes"] == []
        if site.shares:
            table = source.sql("SELECT pg_relation_filepath('pg_amop')", database="new")
            assert "shared" in output("filefrag", "-v", source.data / table)
        return
    assert "not given back" in report["notes"][0]
    named = site.json("clone", "template1", "named", "-d", uri, "--data-dir", source.data)
    assert (named["bytes"]["shared"] > 0) == site.shares
    other = site.server("other").data
    assert "not this server's" in site.refused("clone", "new", "x", "-d", uri, "-D", other)


def test_ctrl_c_cancels_the_servers_work(site, source, stack, once):
    lock = [
        "-c",
        "BEGIN",
        "-c",
        "COMMENT ON DATABASE template1 IS ''",
        "-c",
        "SELECT pg_sleep(600)",
    ]
    stack.callback(spawn(site.build / "psql", "-X", source.uri(), *lock).kill)
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = '{}'"
    wait_until(lambda: source.sql(waiting.format("PgSleep")) == "1")
    process = site.spawn("clone", "template1", "new", "-d", source.uri())
    wait_until(lambda: source.sql(waiting.format("object")) == "1")
    process.send_signal(signal.SIGINT)
    site.finish(process, -signal.SIGINT)
    site.assert_no_trace(source)
    assert source.sql("SELECT count(*) FROM pg_database WHERE datname = 'new'") == "0"
