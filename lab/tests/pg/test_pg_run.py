"""pg run and pg prune: a branch lasts as long as it is wanted, and no longer."""

import itertools
import json
import os
import pty
import pwd
import random
import signal
import subprocess
import time

import pytest

from labkit import steps
from labkit.postgres import OWNER, STRANGER, environment, output, spawn, wait_until

WAIT = "touch {0}/began.$$; exec sleep 600"


@pytest.fixture
def base(site, source):
    site.branch(source, "--no-start", name="base")
    return site.root / "base"


def psql(site, sql):
    """A shell command that finds the server by the PG* variables alone."""
    return f': "${{PGHOST:?}}"; {site.build / "psql"} -XqAt -v ON_ERROR_STOP=1 -c "{sql}"'


def start_waiting(site, source, count, *flags):
    """Returns once every command has begun, with the runs and the commands' process IDs."""
    signs = site.directory(f"signs{len(list(site.root.glob('signs*')))}")
    runs = [
        site.spawn("run", source, *flags, "--", "sh", "-c", WAIT.format(signs))
        for _ in range(count)
    ]

    def have_begun():
        assert [run.communicate() for run in runs if run.poll() is not None] == []
        return len(os.listdir(signs)) == count

    wait_until(have_begun)
    return runs, [int(name.split(".")[1]) for name in os.listdir(signs)]


def has_ended(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("status", [0, 3])
def test_the_command_gets_a_branch_beside_the_source(site, source, status, everywhere):
    script = f"""{psql(site, "INSERT INTO t VALUES (2)")}; echo "$OFFCOPY_BRANCH" >&2
        {site.build / "psql"} -XqAt "${{DATABASE_URL:?}}" -c 'SELECT sum(n) FROM t'
        exit {status}"""
    done = site.pg("run", source.data, "--", "sh", "-c", script, status=status)
    assert (done.out, source.sql("TABLE t")) == ("3\n", "1")
    assert done.err.splitlines()[-1].startswith(f"{site.root}/offcopy-run-")
    site.assert_no_run_is_left(source)


def test_the_owner_runs_in_a_directory_of_its_choice(site, base, once):
    parent = site.directory("runs")
    done = site.pg("run", base, "--in", parent, "--", "printenv", "PGDATA", user=OWNER)
    assert done.out.startswith(f"{parent}/offcopy-run-") and os.listdir(parent) == []
    assert "Permission denied" in site.refused("run", base, "--", "true", user=OWNER)


def test_variables_that_lead_to_another_server_are_withheld(site, base, once):
    services = site.root / "services"
    services.write_text(f"[live]\nhost={site.root}/absent\n")
    given = {"PGSERVICE": "live", "PGSERVICEFILE": services, "PGSSLMODE": "require"}
    given |= {"PGPASSWORD": "secret", "PGTZ": "UTC", "PGTARGETSESSIONATTRS": "standby"}
    script = f"{psql(site, 'TABLE t')}; env"
    for flags in [[], ["--port", 0]]:
        done = site.pg("run", base, *flags, "--", "sh", "-c", script, **given)
        assert done.out.startswith("1\n") and "PGTZ=UTC" in done.out and "secret" not in done.out


def test_the_command_keeps_its_arguments_input_and_limits(site, base, once):
    script = 'cat; ulimit -Sn; echo "$@"; ls /proc/$$/fd'
    words = ["--json", "-d", "password=x", "--"]
    run = [site.program, "pg", "run", base, "--", "sh", "-c", script, "sh", *words]
    command = ["prlimit", "--nofile=500:", *run]
    done = subprocess.run(command, input=b"typed\n", capture_output=True, env=environment())
    assert done.stdout.decode().split() == ["typed", "500", *words, "0", "1", "2"]


def test_a_command_that_cannot_run_or_has_no_branch(site, source, base, once):
    assert "No such file" in site.refused("run", base, "--", "absent-program", status=127)
    assert "Permission denied" in site.refused("run", base, "--", site.root, status=126)
    site.refused("run", base, "true", status=2)
    # An empty DATABASE_URL would lead most clients to the default server, which is the source.
    assert "does not exist" in site.refused("run", base, "-d", "shpo", "--", "echo", "ran")
    site.assert_no_run_is_left(source)


def test_the_command_may_reset_or_drop_its_branch(site, source, base, once):
    reset = f'{site.program} pg reset "$OFFCOPY_BRANCH" >/dev/null'
    script = f"{psql(site, 'DROP TABLE t')} && {reset} && {psql(site, 'TABLE t')}"
    script += f' && {site.program} pg drop "$OFFCOPY_BRANCH"'
    assert site.pg("run", base, "--port", 0, "--", "sh", "-c", script).out == "1\n"
    site.assert_no_run_is_left(source)


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1"])
def test_a_signal_reaches_the_command_whose_status_is_passed_on(site, source, base, name, once):
    sign = site.root / "began"
    script = f"trap 'exit 7' {name[3:]}; touch {sign}; while :; do sleep 0.02; done"
    run = site.spawn("run", base, "--", "sh", "-c", script)
    wait_until(sign.exists)
    run.send_signal(signal.Signals[name])
    site.finish(run, 7)
    site.assert_no_run_is_left(source)


def test_ctrl_c_on_a_terminal_arrives_once(site, source, base, once):
    """The terminal sends it to the command itself. A second one makes many programs abort."""
    script = """import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
for _ in range(2):
    print("waiting", flush=True)
    print(signal.sigwaitinfo([signal.SIGINT, signal.SIGTERM]).si_signo, flush=True)"""
    terminal, user_side = pty.openpty()
    command = ["setsid", "--ctty", site.program, "pg", "run", base, "--", "python3", "-c", script]
    with subprocess.Popen(command, stdin=user_side, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == "waiting\n"
        # Stopped, offcopy gets to its Ctrl-C only after the command has taken its own.
        run.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, run.pid, os.WSTOPPED)
        os.write(terminal, b"\x03")
        assert [run.stdout.readline() for _ in range(2)] == ["2\n", "waiting\n"]
        run.send_signal(signal.SIGCONT)
        wait_until(lambda: "ShdPnd:\t0000000000000000" in output("cat", f"/proc/{run.pid}/status"))
        run.terminate()
        assert run.stdout.read() == "15\n"
    os.close(terminal)
    os.close(user_side)
    site.assert_no_run_is_left(source)


def test_signals_before_the_command_keep_it_from_running(site, source, once):
    with site.held(source, "run", source.data, "--", "echo", "ran") as run:
        for _ in range(2):
            run.terminate()
            wait_until(
                lambda: "ShdPnd:\t0000000000000000" in output("cat", f"/proc/{run.pid}/status")
            )
    assert site.finish(run, -signal.SIGTERM).out == ""
    site.assert_no_run_is_left(source)


def test_under_sudo_the_command_runs_as_the_caller_and_can_connect(site, source, base, once):
    script = f"id -un; id -Gn; echo $HOME $USER; {psql(site, 'TABLE t')}; cat $PGDATA/PG_VERSION"
    command = ["sudo", "-n", site.program, "pg", "run", base, "--", "sh", "-c", script]
    done = site.finish(site.with_sudo_rights(*command), 1)
    account = pwd.getpwnam(STRANGER)
    groups = output("id", "-Gn", STRANGER)
    assert done.out.splitlines() == [STRANGER, groups, f"{account.pw_dir} {STRANGER}", "1"]
    assert "Permission denied" in done.err
    site.assert_no_run_is_left(source)


@pytest.mark.parametrize("running", [False, True])
def test_twenty_runs_at_once_each_get_their_own_data_and_port(site, source, base, running, once):
    signs = site.directory("signs")
    script = f"""{psql(site, "INSERT INTO t VALUES ($0)")}; touch {signs}/$PGPORT
        until [ -e {site.root}/go ]; do sleep 0.1; done; {psql(site, "SELECT sum(n) FROM t")}"""
    origin = source.data if running else base
    runs = [site.spawn("run", origin, "--port=0", "--", "sh", "-c", script, n) for n in range(20)]
    wait_until(lambda: len(os.listdir(signs)) == 20 or any(run.poll() is not None for run in runs))
    (site.root / "go").touch()
    assert [(site.finish(run).out, run.err) for run in runs] == [
        (f"{n + 1}\n", "") for n in range(20)
    ]
    site.assert_no_run_is_left(source)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_twenty_runs_that_are_ended_leave_nothing(site, source, base, number, once):
    runs, commands = start_waiting(site, base, 20)
    assert site.pg("prune", site.root).out == "" and len(site.run_directories()) == 20
    for run in runs:
        run.send_signal(number)
    for run in runs:
        site.finish(run, -number)
    wait_until(lambda: all(map(has_ended, commands)))
    left = site.run_directories()
    assert len(left) == (20 if number == signal.SIGKILL else 0)
    assert site.pg("prune", site.root).out.splitlines() == [f"{it} (abandoned)" for it in left]
    site.assert_no_run_is_left(source)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("rounds", [1, pytest.param(25, marks=pytest.mark.campaign)])
def test_runs_that_are_ended_at_any_moment_leave_nothing(site, source, base, number, rounds, once):
    script = site.root / "init.sql"
    script.write_text("UPDATE t SET n = 2")
    chance, began = random.Random(number), time.monotonic()
    site.pg("run", source.data, "--init", script, "--role=app", "--", "true")
    whole = time.monotonic() - began
    for _ in range(rounds):
        flags = ["--init", script, "--role=app", "--", "true"]
        runs = [site.spawn("run", origin, *flags) for origin in [base, source.data] * 4]
        for run in runs:
            time.sleep(chance.uniform(0, whole))
            run.send_signal(number)
        for run in runs:
            complaint = run.communicate()[1]
            assert run.returncode in (0, -number), complaint
        if number == signal.SIGKILL:
            site.pg("prune", site.root)
        wait_until(lambda: source.sql("SELECT count(*) FROM pg_replication_slots") == "0")
        assert site.run_directories() == site.processes_of_runs() == []


def test_the_next_run_clears_killed_runs_and_nothing_else(site, source, base, once):
    (alive,), _ = start_waiting(site, base, 1)
    kept = site.run_directories()
    (killed,), _ = start_waiting(site, base, 1)
    killed.kill()
    killed.communicate()
    site.branch(base, "--no-start", "--expire=0s", name="expired")
    # Runs that were killed before they had a record, and a user's directory with such a name.
    (site.root / f"offcopy-run-{'0' * 16}").mkdir()
    (site.directory(f"offcopy-run-{'1' * 16}") / "offcopy-branch.new").touch()
    (mine := site.directory(f"offcopy-run-{'f' * 16}") / "notes").touch()
    assert site.pg("run", base, "--", "true").err == ""
    assert site.run_directories() == [*kept, mine.parent] and (site.root / "expired/data").exists()
    alive.terminate()
    site.finish(alive, -signal.SIGTERM)


def test_prune_drops_what_has_expired(site, source, base, once):
    site.branch(base, "--expire=0s", name="over")
    site.branch(base, "--expire=2h", "--no-start", name="later")
    rows = {os.path.basename(it["path"]): it for it in site.json("list", site.root)["branches"]}
    assert rows["base"]["expires_at"] is None
    assert rows["later"]["expires_at"] == rows["later"]["taken_at"] + 7200
    table = [line.split() for line in site.pg("list", site.root).out.splitlines()]
    shown = [row[table[0].index("EXPIRES")] for row in table[1:]]
    assert shown[0] == "never" and shown[1].endswith("m") and shown[2] == "expired"

    over = site.root / "over"
    assert site.pg("prune", "-n", site.root).out == f"{over} (expired)\n" and over.exists()
    assert site.json("prune", site.root)["pruned"] == [{"path": str(over), "reason": "expired"}]
    site.assert_no_trace(source, "over")
    assert site.pg("prune", site.root).out == ""
    assert "No such file" in site.refused("prune", over)
    site.refused("branch", base, over, "--expire=soon", status=2)


def test_a_reset_renews_the_expiry(site, base, once):
    site.branch(base, "--expire=1h", "--no-start")
    record = site.root / "branch/offcopy-branch.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"created_at": 9, "taken_at": 9}))
    assert "expired" in site.pg("prune", "--dry-run", site.root).out
    site.pg("reset", site.root / "branch")
    assert site.pg("prune", site.root).out == ""


def test_list_shows_the_space_that_a_branch_holds_alone(site, source, everywhere):
    source.fill(1)
    source.stop()
    uri = site.branch(source)

    def alone():
        return site.json("list", site.root / "branch")["branches"][0]["exclusive_bytes"]

    before, whole = alone(), int(output("du", "-sB1", site.root / "branch").split()[0])
    assert before < whole - (30 << 20) if site.shares else abs(before - whole) < 2 << 20
    create = "CREATE UNLOGGED TABLE u AS TABLE pgbench_accounts"
    size = int(site.sql(uri, create, "SELECT pg_total_relation_size('u')"))
    assert size <= alone() - before < size + (20 << 20)
    assert "MiB" in site.pg("list", site.root / "branch").out.split()[-2]


CHANGES = "mkdir,mkdirat,rename,renameat,renameat2,unlink,unlinkat,rmdir"
CHANGES += ",fsync,syncfs,flock,kill,clone,clone3,vfork"


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.campaign)])
def test_a_run_that_fails_or_dies_at_any_step_leaves_nothing_once_pruned(
    site, source, base, stride, once
):
    log = site.directory("trace") / "log"

    def play(tracer):
        command = [site.program, "pg", "run", base, "--", "sh", "-c", psql(site, "TABLE t")]
        process = spawn(*tracer, *command)
        printed, complaint = process.communicate(timeout=120)
        assert process.returncode or printed == "1\n", (tracer, complaint)
        site.pg("prune", site.root)
        wait_until(lambda: site.processes_of_runs() == [])
        assert site.run_directories() == [], (tracer, complaint)
        return process.returncode, complaint

    assert play(steps.counting(CHANGES, log)) == (0, "")
    # The files of a cluster are removed alike, so the first few stand for all.
    found = [step for step in steps.steps_in(log) if step[1] <= 12]
    cases = list(itertools.product(steps.MISHAPS, found))
    for mishap, step in cases[::stride]:
        play(steps.striking(step, mishap, log))
    print(len(cases), "cases")
    assert len(cases) > 20
    site.assert_no_run_is_left(source)
