"""The database, role, password and address that a branch hands out, and --init."""

import json
import os
import shutil
import socket
from urllib.parse import urlsplit

import pytest

from labkit.postgres import OWNER, output, reserved_port, spawn, wait_until

NAMELESS = 4242


def with_login(uri, login):
    parts = urlsplit(uri)
    return parts._replace(netloc=f"{login}@{parts.hostname}:{parts.port}").geturl()


def assert_refused(site, uri, *statements, why="password"):
    with pytest.raises(RuntimeError, match=why):
        site.sql(uri, *(statements or ["SELECT 1"]))


def script(site, text, name="init.sql"):
    (site.root / name).write_bytes(text.encode())
    return site.root / name


@pytest.mark.parametrize("running", [False, True])
def test_a_mistyped_name_is_refused_with_those_that_exist(site, source, running):
    source.sql("CREATE DATABASE shop", "CREATE ROLE ann LOGIN", "CREATE ROLE staff")
    site.branch(source, "--no-start", name="good")
    if not running:
        source.stop()
    for flags, variables, wrong, existing in [
        (["-d", "shpo"], {}, "shpo", '"shop"'),
        ([], {"PGDATABASE": "shpo"}, "shpo", '"shop"'),
        (["-U", "anne"], {}, "anne", '"ann"'),
        (["-d", "postgresql://staff@/shop"], {}, "staff", '"ann"'),
    ]:
        complaint = site.refused("branch", source.data, site.root / "branch", *flags, **variables)
        assert f'"{wrong}"' in complaint and existing in complaint.splitlines()[-1]
        assert not (site.root / "branch").exists()
    assert '"shop"' in site.refused("reset", site.root / "good", "-d", "shpo")
    site.refused("branch", source.data, site.root / "branch", "-d", "template0")


def test_a_reset_does_not_move_to_another_database(site, source, once):
    source.sql("CREATE DATABASE shop")
    uri = site.branch(source, PGDATABASE="shop")
    source.sql("DROP DATABASE shop")
    assert '"shop" does not exist' in site.refused("reset", site.root / "branch")
    assert site.sql(uri, "SELECT current_database()") == "shop"


def test_an_owner_without_a_passwd_entry(site, source):
    """Nor is the superuser called postgres, which Docker's image leaves to its user."""
    subscription = "CREATE SUBSCRIPTION s CONNECTION 'host=/absent' PUBLICATION p"
    source.sql("CREATE ROLE temp SUPERUSER LOGIN", f"{subscription} WITH (connect = false)")
    site.sql(source.uri(user="temp"), "ALTER ROLE postgres RENAME TO shop", "VACUUM FULL pg_authid")
    site.sql(source.uri(user="shop"), "DROP ROLE temp")
    source.stop(crash=True)
    output("chown", "-R", f"{NAMELESS}:{NAMELESS}", source.data)
    assert spawn("getent", "passwd", NAMELESS).wait() == 2

    uri = site.branch(source)
    assert (site.root / "branch/data").stat().st_uid == NAMELESS
    asked = ["SELECT current_user", "TABLE t", "SELECT subconninfo ~ 'absent' FROM pg_subscription"]
    assert site.sql(uri, *asked) == "shop\n1\nf"
    flags = ["--role=app", "--port=0", "--init", script(site, "UPDATE t SET n = 5")]
    second = site.branch(site.root / "branch", *flags, name="of-running")
    assert site.sql(second, "ALTER TABLE t ADD m int", "TABLE t") == "5|"
    assert site.pg("reset", site.root / "branch").out.strip() == uri
    site.pg("stop", site.root / "branch")
    assert (
        site.sql(site.pg("start", site.root / "branch", "--port=0").out.strip(), "TABLE t") == "1"
    )
    site.pg("run", source.data, "--", "true")


def test_a_free_port_takes_a_password_that_only_this_branch_has(site, source):
    source.sql("ALTER ROLE postgres PASSWORD 'live' VALID UNTIL '2001-01-01'")
    stored = source.sql("SELECT rolpassword FROM pg_authid WHERE oid = 10")
    first, second = (site.branch(source, "--port", 0, name=name) for name in "ab")
    child = site.branch(site.root / "a", "--port=0", "--role=app", name="child")
    assert first.startswith("postgresql://postgres:") and urlsplit(first).hostname == "127.0.0.1"
    assert (
        site.sql(first, "SELECT current_user, inet_server_port()")
        == f"postgres|{urlsplit(first).port}"
    )
    password = urlsplit(first).password
    for login in ["postgres", "postgres:live", f"postgres:{password}"]:
        assert_refused(site, with_login(second, login))
        assert_refused(site, with_login(child, login))
    assert source.sql("SELECT rolpassword FROM pg_authid WHERE oid = 10") == stored
    assert password not in (site.root / "a/server.log").read_text()
    assert (site.root / "a/offcopy-branch.json").stat().st_mode & 0o077 == 0


def test_a_free_port_stays_unless_it_is_taken(site, source, once):
    uri, branch = site.branch(source, "--port=0", "--no-start"), site.root / "branch"
    assert site.pg("start", branch).out.strip() == uri and site.sql(uri, "TABLE t") == "1"
    assert site.pg("reset", branch).out.strip() == uri and site.sql(uri, "TABLE t") == "1"
    site.pg("stop", branch)
    with socket.create_server(("127.0.0.1", urlsplit(uri).port)):
        moved = site.pg("start", branch).out.strip()
    assert moved != uri and site.sql(moved, "TABLE t") == "1"
    assert site.json("list", branch)["branches"][0]["port"] == urlsplit(moved).port


def test_a_branch_listens_where_it_is_told(site, source, stack, once):
    port = stack.enter_context(reserved_port())
    uri = site.branch(source, "--listen=127.0.0.2", "--port", port)
    assert uri.endswith(f"@127.0.0.2:{port}/postgres") and site.sql(uri, "TABLE t") == "1"
    assert_refused(site, with_login(uri, "postgres"))
    assert_refused(site, uri.replace("127.0.0.2", "127.0.0.1"), why="refused")
    site.refused("branch", source.data, site.root / "new", "--listen=a,b", status=2)

    site.branch(source, "--no-start", name="plain")
    uri = site.pg("start", site.root / "plain", "--listen=127.0.0.3").out.strip()
    assert urlsplit(uri).hostname == "127.0.0.3" and site.sql(uri, "TABLE t") == "1"


def test_a_container_reaches_the_branch_over_its_bridge(site, source, once):
    """Both ends of the link are in network namespaces of the test's own."""
    (site.root / "container").write_text(f"""set -e
        ip link add inside type veth peer name outside netns "$1"
        ip address add 192.0.2.2/24 dev inside && ip link set inside up
        nsenter -t "$1" -n sh -c 'ip address add 192.0.2.1/24 dev outside; ip link set outside up'
        psql="{site.build / "psql"} -XqAtw -h 192.0.2.1"
        $psql -c 'SELECT inet_client_addr()'
        PGPASSWORD=wrong $psql -c 'TABLE t' 2>&1 | grep -o 'password authentication failed'
    """)
    run = [site.program, "pg", "run", source.data, "--listen=0.0.0.0", "--"]
    command = f"unshare --net sh {site.root}/container $$; exit"
    shown = output("unshare", "--net", *run, "sh", "-c", command)
    assert shown == "192.0.2.2\npassword authentication failed"


def test_an_existing_role_keeps_its_rights(site, source):
    source.sql("CREATE ROLE reader PASSWORD 'live'", "GRANT SELECT ON t TO reader")
    uri = site.branch(source, "--role=reader", "--port=0")
    assert site.sql(uri, "SELECT current_user", "TABLE t") == "reader\n1"
    assert_refused(site, uri, "DELETE FROM t", why="permission denied")
    assert_refused(site, with_login(uri, "reader:live"))
    assert source.sql("SELECT rolcanlogin FROM pg_roles WHERE rolname = 'reader'") == "f"

    arguments = ["branch", source.data, site.root / "other", "--role"]
    assert "is a superuser" in site.refused(*arguments, "postgres")
    source.sql("REVOKE CONNECT ON DATABASE postgres FROM PUBLIC")
    assert "may not connect" in site.refused(*arguments, "reader")
    for name in ["", "x" * 64, "pg_monitor"]:
        site.refused(*arguments, name, status=2)
    site.assert_no_trace(source, "other")


SCHEMA = """
    CREATE ROLE live LOGIN;
    CREATE SCHEMA "odd ""one";
    CREATE EXTENSION amcheck;
    CREATE TYPE mood AS ENUM ('sad');
    CREATE TYPE pair AS (a int, b int);
    CREATE TYPE span AS RANGE (subtype = float8);
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE TABLE "odd ""one".orders (id serial PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY);
    CREATE TABLE parted (n int, m int) PARTITION BY RANGE (n);
    CREATE TABLE part PARTITION OF parted DEFAULT;
    CREATE STATISTICS stats ON n, m FROM part;
    CREATE SEQUENCE counter;
    CREATE VIEW seen AS TABLE parted;
    CREATE MATERIALIZED VIEW kept AS TABLE parted;
    CREATE FUNCTION me() RETURNS name SECURITY DEFINER LANGUAGE sql AS 'SELECT current_user';
    CREATE PROCEDURE nothing(int) LANGUAGE sql AS '';
    CREATE AGGREGATE rows(*) (sfunc = int8inc, stype = int8, initcond = 0);
    CREATE OPERATOR === (leftarg = int, rightarg = int, function = int4eq);
    CREATE COLLATION plain FROM "C";
    CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
    SELECT lo_create(77);
    CREATE TABLE lives (n int);
    ALTER TABLE lives OWNER TO live;
    CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN
        IF session_user = 'postgres' THEN RAISE 'no DDL'; END IF; END$$;
    CREATE EVENT TRIGGER refuse ON ddl_command_start EXECUTE FUNCTION refuse();
"""
MIGRATION = """
    INSERT INTO "odd ""one".orders DEFAULT VALUES;
    ALTER TABLE "odd ""one".orders ADD note text;
    CREATE INDEX ON parted (n);
    CREATE TABLE new (m mood);
    CREATE SCHEMA more;
    ALTER TYPE mood ADD VALUE 'glad';
    ALTER TYPE pair ADD ATTRIBUTE c int;
    ALTER SEQUENCE counter RESTART;
    REFRESH MATERIALIZED VIEW kept;
    ALTER TABLE lives ADD m int;
    DROP VIEW seen; DROP TYPE span; DROP DOMAIN positive; DROP STATISTICS stats; DROP TABLE part;
    DROP PROCEDURE nothing; DROP AGGREGATE rows(*); DROP OPERATOR === (int, int);
    DROP COLLATION plain; DROP TEXT SEARCH CONFIGURATION words; DROP SCHEMA "odd ""one" CASCADE;
    SELECT lo_unlink(77);
"""


def test_a_new_role_can_use_and_migrate_the_database_and_no_more(site, source):
    role = "te\"st's $$ \\ é;\n"
    source.sql("CREATE DATABASE shop")
    source.sql(SCHEMA, database="shop")
    uri = site.branch(source, "-d", "shop", "--role", role, "--port=0")
    assert site.sql(uri, MIGRATION).endswith("1")
    assert site.sql(uri, "SELECT to_json(me())") == json.dumps(role, ensure_ascii=False)
    rights = "rolsuper OR rolcreaterole OR rolreplication OR rolbypassrls"
    assert site.sql(uri, f"SELECT {rights} FROM pg_roles WHERE rolname = current_user") == "f"
    for statement in ["SET ROLE postgres", "TABLE pg_authid", "SELECT bt_index_check(1)"]:
        assert_refused(site, uri, statement, why="permission denied")
    assert_refused(site, uri.replace("/shop", "/postgres"), "TABLE t", why="permission denied")
    former_owner = f"postgresql:///shop?host={site.root}/branch&port={urlsplit(uri).port}&user=live"
    assert site.sql(former_owner, "INSERT INTO lives VALUES (1) RETURNING n") == "1"
    assert source.sql("SELECT count(*) FROM pg_roles WHERE rolname ~ '^te'") == "0"


def test_a_new_role_takes_more_tables_than_one_transaction_can_lock(site, once):
    source = site.server(max_locks_per_transaction=10, max_connections=5, fsync="off").start()
    create = (
        "FOR n IN 1..2500 LOOP EXECUTE format('CREATE VIEW v%s AS SELECT 1', n); COMMIT; END LOOP"
    )
    source.sql(f"DO $$BEGIN {create}; END$$")
    assert site.sql(site.branch(source, "--role=app"), "DROP VIEW v2500", "TABLE v1") == "1"


def test_branches_of_a_branch_hand_out_its_role(site, source, once):
    base = site.branch(source, "--role=app", "--no-start", name="base")
    uri = site.branch(site.root / "base", "--port=0", "--init", script(site, "CREATE TABLE new ()"))
    assert site.sql(uri, "DROP TABLE t, new", "SELECT current_user") == "app"
    assert urlsplit(uri).password not in base
    asked = site.branch(site.root / "base", "-U", "postgres", name="asked")
    assert site.sql(asked, "SELECT current_user") == "postgres"


def test_init_is_a_psql_script_that_runs_again_on_a_reset(site, source):
    source.sql("CREATE DATABASE shop", "ALTER DATABASE shop SET default_transaction_read_only = on")
    script(site, "INSERT INTO people VALUES ('included');", "more.sql")
    text = """\ufeffCREATE TABLE people (name text);\n
        COPY people FROM stdin;\nZoë\n\\.
        DO $$BEGIN PERFORM 1;\n\n END$$;
        \\ir more.sql
        CREATE INDEX CONCURRENTLY ON people (name)""".replace("\n", "\r\n")
    uri = site.branch(source, "-d", "shop", "--init", script(site, text))
    assert site.sql(uri, "TABLE people") == "Zoë\nincluded"
    assert source.sql("SELECT to_regclass('people')", database="shop") == ""
    script(site, text + ";COPY people FROM stdin;\nedited\n\\.")
    assert site.pg("reset", site.root / "branch").out.strip() == uri
    assert site.sql(uri, "TABLE people") == "Zoë\nincluded\nedited"


def test_nobody_can_connect_while_init_runs(site, source, stack, once):
    port, began, go = (
        stack.enter_context(reserved_port()),
        site.directory("signs") / "began",
        site.root / "go",
    )
    wait = f"\\! touch {began}; until [ -e {go} ]; do sleep 0.02; done\nUPDATE t SET n = 0"
    flags = ["--port", port, "--init", script(site, wait)]
    process = site.spawn("branch", source.data, site.root / "branch", *flags)
    wait_until(began.exists)
    uri = f"postgresql:///postgres?host={site.root}/branch&port={port}&user=postgres"
    assert_refused(site, uri, why="No such file")
    assert_refused(site, f"postgresql://postgres@127.0.0.1:{port}/postgres", why="refused")
    go.touch()
    assert site.finish(process).out.strip() == uri and site.sql(uri, "TABLE t") == "0"


@pytest.mark.parametrize("name", ["branch", "long" * 30])
def test_an_init_that_fails_leaves_no_branch_and_keeps_the_old_data(site, source, name, once):
    arguments = ["branch", source.data, site.root / name, "--init"]
    for text, why in [
        ("SELECT 1;\nUPDATE absent SET n = 0;", 'line 2: ERROR:  relation "absent"'),
        ("BEGIN; UPDATE t SET n = 0;", "leaves a transaction open"),
        ("UPDATE t SET n = 0;".encode("utf-16-le").decode(), "zero byte"),
    ]:
        complaint = site.refused(*arguments, script(site, text))
        assert why in complaint and "init.sql" in complaint
        site.assert_no_trace(source, name)
    assert "No such file" in site.refused(*arguments, site.root / "absent.sql")
    os.truncate(script(site, ""), 1 << 30)
    assert "larger than" in site.refused(*arguments, site.root / "init.sql")

    uri = site.pg(*arguments, script(site, "UPDATE t SET n = 7")).out.strip()
    script(site, "nonsense")
    assert "syntax error" in site.refused("reset", site.root / name)
    assert site.sql(uri, "TABLE t") == "7"


def test_a_reset_masks_even_when_the_script_is_out_of_reach(site, source, once):
    path, branch = script(site, "UPDATE t SET n = 7"), site.root / "branch"
    path.chmod(0o600)
    uri = site.branch(source, "--init", path)

    def reset(*flags):
        return site.pg("reset", branch, *flags).err, site.sql(uri, "TABLE t")

    path.write_text("UPDATE t SET n = 8")
    notice, n = reset()
    assert "Permission denied" in notice and "--init" in notice and n == "7"
    assert reset("--init", path) == ("", "8")
    # Another user's file in its place would be run by a superuser.
    path.write_text("UPDATE t SET n = 9")
    shutil.chown(path, OWNER)
    assert reset()[1] == "8"
    path.unlink()
    assert reset()[1] == "8"
    (branch / "offcopy-init.sql").unlink()
    assert "offcopy-init.sql" in site.refused("reset", branch)
