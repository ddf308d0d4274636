"""Users, roles, passwords and the ways of naming a server."""

import shlex
import shutil
import stat

import pytest

from labkit.postgres import OWNER, output

PASSWORD = "se:sa\\me @%'"


def admit(source, *rules):
    (source.data / "pg_hba.conf").write_text("\n".join(rules) + "\n")
    source.stop()
    return source


def private(path, text):
    path.write_text(text)
    path.chmod(0o600)
    return path


def test_trap_19_root_acts_as_the_owner(site, source):
    admit(source, "local all postgres peer").start()
    uri = site.branch(source)
    branch = site.root / "branch"
    assert {path.owner() for path in [branch, *branch.rglob("*")]} == {OWNER}
    assert [stat.S_IMODE(path.stat().st_mode) for path in (branch, branch / "data")] == [0o700] * 2
    status = site.sql(uri, "SELECT pg_read_file('/proc/self/status')").splitlines()
    users = next(line for line in status if line.startswith("Uid:")).split()[1:]
    assert users == [str(branch.stat().st_uid)] * 4
    site.pg("clone", "template1", "new", "-h", source.run, "-p", source.port)


def test_an_empty_directory_of_roots_is_used_or_given_back(site, source, once):
    (site.root / "branch").mkdir(mode=0o751)
    site.refused("branch", source.data, site.root / "branch", "-U", "absent")
    found = (site.root / "branch").stat()
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (0, 0, 0o751)
    assert site.sql(site.branch(source), "TABLE t") == "1"


def test_the_owner_needs_no_root(site, source, once):
    directory = site.directory("own") / "branch"
    assert (
        site.sql(site.pg("branch", source.data, directory, user=OWNER).out.strip(), "TABLE t")
        == "1"
    )
    site.pg("drop", directory, user=OWNER)
    assert not directory.exists()


def test_anyone_else_gets_a_sudo_line_that_works(site, source, once):
    directory = site.root / "a branch"
    arguments = ["branch", source.data, directory, "-d", "user=postgres password=secret"]
    complaint = site.refused(*arguments, user="nobody", PGAPPNAME="x")
    sudo, kept, *command = shlex.split(complaint.splitlines()[-1])
    assert (sudo, kept) == ("sudo", "--preserve-env=PGAPPNAME") and "secret" not in complaint
    assert site.sql(output(*command), "TABLE t") == "1"
    for action in ["list", "start", "stop", "reset", "drop"]:
        assert f"sudo {site.program} pg {action} " in site.refused(action, directory, user="nobody")
    source.run.chmod(0o755)
    address = ["-h", source.run, "-p", source.port]
    assert "sudo " in site.refused("clone", "template1", "new", *address, user="nobody")


def test_trap_19_a_role_with_few_rights_is_enough(site, source):
    functions = ["pg_backup_start", "pg_backup_stop"]
    if site.build.major < 15:
        functions = ["pg_start_backup", "pg_stop_backup(bool, bool)"]
    source.sql("CREATE ROLE copier LOGIN")
    assert "REPLICATION" in site.refused("branch", source.data, site.root / "branch", "-Ucopier")
    source.sql("ALTER ROLE copier REPLICATION", "GRANT pg_read_all_settings TO copier")
    source.sql(f"GRANT EXECUTE ON FUNCTION {', '.join(functions)} TO copier")
    assert site.sql(site.branch(source, PGUSER="copier"), "SELECT current_user") == "copier"


@pytest.mark.parametrize("method", ["scram-sha-256", "md5", "password"])
def test_passwords_come_from_wherever_libpq_finds_them(site, source, method, once):
    encryption = "md5" if method == "md5" else "scram-sha-256"
    create = f"CREATE ROLE ann SUPERUSER LOGIN PASSWORD $${PASSWORD}$$"
    source.sql(f"SET password_encryption = '{encryption}'", create)
    admit(source, f"local all ann {method}").start()
    line = "localhost:6543:*:ann:se\\:sa\\\\me @%'"
    passfile = private(site.root / ".pgpass", f"\ufeff# Mine\r\n\r\n*:*:*:bob:x\r\n{line}\r\n")
    services = f"[s]\r\nhost={source.run}\r\nport=6543\r\nuser=ann\r\npassword={PASSWORD}\r\n"
    address = {"PGHOST": source.run, "PGPORT": source.port, "PGUSER": "ann"}
    uri = source.uri(user="ann")
    ways = [
        ([], address | {"PGPASSWORD": PASSWORD}),
        ([], address | {"HOME": site.root}),
        (["-d", uri], {"PGPASSFILE": passfile}),
        (["-d", uri + "&password=se%3Asa%5Cme%20%40%25'"], {}),
        (
            ["-h", source.run],
            {"PGSERVICE": "s", "PGSERVICEFILE": private(site.root / "s", services)},
        ),
    ]
    for flags, variables in ways:
        assert "exists already" in site.refused(
            "clone", "template1", "template0", *flags, **variables
        )

    arguments = ["branch", source.data, site.root / "branch"]
    complaint = site.refused(*arguments, "-d", "user=ann password=wrong-secret")
    assert "authentication failed" in complaint and "secret" not in complaint
    done = site.pg(*arguments, "--json", "-d", uri + "&password=se%3Asa%5Cme%20%40%25'")
    record = (site.root / "branch/offcopy-branch.json").read_text()
    assert "password" not in done.out + done.err + record
    passfile.chmod(0o644)
    assert "0600" in site.refused("reset", site.root / "branch", HOME=site.root)
    site.pg("reset", site.root / "branch", PGPASSWORD=PASSWORD)


def test_a_misplaced_connection_string_is_not_repeated(site, once):
    uri = f"postgresql://ann:secret@/db?host={site.root}"
    for arguments in [["branch", uri, site.root / "branch"], ["clone", "a", "b", uri]]:
        complaint = site.refused(*arguments, status=2)
        assert "--dbname" in complaint and "secret" not in complaint


def test_a_reset_reads_the_password_file_that_the_branch_was_made_with(site, source, once):
    source.sql("CREATE ROLE ann SUPERUSER LOGIN PASSWORD 'sesame'")
    admit(source, "local all ann password").start()
    passfile = private(source.run / "passwords", "*:*:*:ann:sesame\n")
    shutil.chown(passfile, OWNER)
    uri = site.branch(source, "-d", f"user=ann passfile={passfile}")
    assert site.pg("reset", site.root / "branch").out.strip() == uri
    passfile.write_text("*:*:*:ann:sesame \n")
    assert "came from the password file" in site.refused("reset", site.root / "branch")


def test_a_service_with_a_line_that_makes_no_sense_is_refused(site, source, once):
    """Passing over the line would send the command to another server."""
    services = private(site.root / "services", "[s] # Staging\nuser=postgres\nhost: secret\n")
    variables = {"PGHOST": source.run, "PGPORT": source.port, "PGSERVICEFILE": services}
    arguments = ["clone", "template1", "new", "-d", "service=s"]
    complaint = site.refused(*arguments, **variables)
    assert "line 3" in complaint and "secret" not in complaint


def test_a_safeguard_that_cannot_be_given_is_not_passed_over(site, source, once):
    arguments = ["clone", "template1", "new", "-d", source.uri()]
    for name, value in [
        ("PGREQUIREAUTH", "scram-sha-256"),
        ("PGREQUIREPEER", "nobody"),
        ("PGCHANNELBINDING", "required"),
        ("PGTARGETSESSIONATTRS", "stand-by"),
    ]:
        assert name in site.refused(*arguments, **{name: value})


def test_a_databases_owner_gets_no_code_run_by_the_superuser(site, source, once):
    source.sql(
        "CREATE SEQUENCE calls",
        "CREATE FUNCTION counted(text, text) RETURNS bool LANGUAGE sql"
        " AS $$SELECT nextval('public.calls') < 0$$",
        "CREATE OPERATOR = (LEFTARG = text, RIGHTARG = text, FUNCTION = counted)",
        "ALTER DATABASE postgres SET search_path = public, pg_catalog",
    )
    site.branch(source, "--no-start")
    site.pg("clone", "template1", "new", "-d", source.uri())
    assert source.sql("SELECT is_called FROM calls") == "f"
