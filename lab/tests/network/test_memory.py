"""Many large files to NFS, under a container's limit on memory."""

import pytest

# Each has a directory of its own, since few workers wait for one directory.
FILES = 128


@pytest.fixture(scope="module")
def large(booted):
    """Files that are large enough for large buffers, and mostly holes to spare the emulator."""
    booted.run(f"""
        mkdir /run/large; cd /run/large
        mkdir {{1..{FILES}}}
        head -c 1100K /dev/urandom | tee {{1..{FILES}}}/file >/dev/null
        truncate -s 16M */file
        mount -t cgroup2 none /sys/fs/cgroup
        echo +memory >/sys/fs/cgroup/cgroup.subtree_control
    """)
    yield "/run/large"
    booted.run("rm -r /run/large; umount /sys/fs/cgroup")


# With -j the job has at once as many workers as it grows to in a long run.
@pytest.mark.parametrize(
    "command", ["cp -r -j128", pytest.param("sync", marks=pytest.mark.campaign)]
)
def test_a_job_ends_well_in_64_mebibytes(nfs, large, delay, command):
    here = nfs("xfs")
    group = f"/sys/fs/cgroup/{here.outside.name}"
    here.guest.run(f"mkdir {group}; echo 64M >{group}/memory.max")
    delay(100)
    done = here.attempt(f"echo $$ >{group}/cgroup.procs; /run/offcopy {command} {large} copy")
    delay(0)
    assert (done.returncode, done.stderr) == (0, "")
    # The limit was reached, so it was in force.
    assert "\nmax 0\n" not in here.guest.run(f"cat {group}/memory.events")
    digest = "stat -c %n:%s */file; head -qc 1200K */file | cksum"
    assert here.guest.run(f"cd {here / 'copy'}; {digest}") == here.run(f"cd {large}; {digest}")
