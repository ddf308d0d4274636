"""What `cp -a` keeps, on real filesystems."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from labkit.commands import differences, offcopy, report
from labkit.storage import run

USER, GROUP = 54321, 54322

EVERYTHING = r"""
mkdir -p from/sub/deeper from/other && cd from
echo data > sub/file && ln sub/file other/twin && ln -s ../sub/file other/link
ln -P other/link sub/link-twin && mkfifo pipe && mknod null c 1 3 && mknod disk b 7 200
echo program > program && chown 54321:54322 program && chmod 6755 program
echo program > capable && chown 54321 capable && setcap cap_net_raw+ep capable
echo shared > listed && setfacl -m u:54321:rw,g:54322:r listed
setfacl -m d:u:54321:rwx,u:54322:x sub && echo bare > sub/bare && setfacl -b sub/bare
setfattr -n user.note -v 0x00ff sub/file sub/deeper && setfattr -h -n trusted.note -v x other/link
setfattr -n user.empty listed && chmod 444 sub/file && chown -h 54321:54322 other/link sub/deeper
truncate -s 8M sparse && echo end >> sparse && touch "$(printf 'not utf-8 \377\n')"
touch -h -d '1969-07-20 20:17:40.123456789' other/link pipe sub/deeper sub/file sub
"""


@pytest.fixture
def everything(mount):
    """A tree with every kind of entry and attribute."""
    top = mount("tmpfs")
    subprocess.run(["bash", "-ec", EVERYTHING], cwd=top, check=True)
    return top / "from"


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs", "tmpfs"])
def test_every_attribute_survives_a_copy_a_second_copy_and_a_move_back(mount, everything, kind):
    target = mount(kind)
    # Nothing may inherit this.
    run("setfacl", "-m", "d:u:12345:rwx", target)
    for _ in range(2):
        report("cp", "-aT", everything, target / "copy")
        assert differences(everything, target / "copy") == []
    report("mv", target / "copy", everything.with_name("back"))
    assert differences(everything, everything.with_name("back")) == []
    assert not (target / "copy").exists()


def test_a_system_tree_arrives_exactly(mount):
    """SYSTEM_TREE=/usr runs this on all of it."""
    source, target = Path(os.environ.get("SYSTEM_TREE", "/usr/bin")), mount("xfs", "40G")
    report("cp", "-a", source, target / "copy")
    assert differences(source, target / "copy") == []


@pytest.mark.parametrize("fault", ["", "no-dtype"])
def test_a_system_tree_arrives_exactly_on_delayed_storage_and_is_removed(mount, fault):
    source, backing = Path("/usr/include/linux"), mount("xfs")
    view = mount("lagfs", backing, fault=fault)
    report("cp", "-a", source, view / "copy")
    report("cp", "-a", view / "copy", view / "second")
    assert differences(source, backing / "copy") + differences(source, backing / "second") == []
    report("rm", "-r", view / "copy", view / "second")
    assert os.listdir(backing) == []


def test_every_attribute_survives_on_delayed_storage(mount, everything):
    backing = mount("xfs")
    report("cp", "-a", everything, mount("lagfs", backing) / "copy")
    assert differences(everything, backing / "copy") == []


def test_a_user_keeps_the_group_but_not_the_set_id_bits_of_a_foreign_file(scratch):
    source, home = scratch / "program", scratch / "home"
    source.write_text("program")
    os.chown(source, 0, GROUP)
    source.chmod(0o6755)
    home.mkdir()
    os.chown(home, USER, USER)
    command = [shutil.copy(os.environ["OFFCOPY"], scratch), "cp", "-p", source, home]
    subprocess.run(command, user=USER, group=USER, extra_groups=[GROUP], check=True)
    copy = (home / "program").stat()
    assert (copy.st_uid, copy.st_gid, copy.st_mode & 0o7777) == (USER, GROUP, 0o755)


def test_a_plain_copy_takes_the_default_acl_of_its_destination(mount):
    top = mount("ext4")
    (top / "file").write_text("data")
    (top / "shared").mkdir()
    run("setfacl", "-m", f"d:u:{USER}:r", top / "shared")
    report("cp", top / "file", top / "shared")
    assert f"user:{USER}:r--" in run("getfacl", "-np", top / "shared/file")


def test_a_share_without_metadata_takes_a_plain_copy_and_reports_a_preserving_one(mount):
    source, backing = mount("tmpfs") / "file", mount("tmpfs")
    source.write_text("data")
    os.chown(source, USER, USER)
    view = mount("lagfs", backing, fault="no-metadata")
    report("cp", source, view / "plain")
    done = offcopy("cp", "-p", source, view / "kept")
    assert done.returncode == 1 and "failed to preserve ownership" in done.stderr
    assert [(backing / name).read_text() for name in ("plain", "kept")] == ["data", "data"]
