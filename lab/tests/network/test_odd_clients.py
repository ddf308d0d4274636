"""What tests/odd imitates, on the real Samba and the real NFS client."""

import json

import pytest

from labkit.network import MOUNT_SMB

HIDDEN = 2


def changes(here, operands):
    report = json.loads(here.run(f"/run/offcopy sync --json {operands}"))
    return [report[kind] for kind in ("created", "replaced", "mended", "deleted")]


def local_tree(here):
    local = f"/srv/ext4/{here.outside.name}"
    here.run(f"mkdir -p {local}/sub; cd {local}; echo 1 | tee f sub/g; chmod 640 f; chown 12:34 f")
    return local


@pytest.mark.parametrize(
    "command", ["mv {}/f copy", "mv {} copy", "sync {} copy", "cat {}/f -o copy"]
)
def test_a_copy_on_samba_is_visible(on, command):
    client, here = on("smb")
    local = local_tree(here)
    # Samba stores the mark once the client sets any DOS attribute, as it does for a read-only file.
    here.run(f"chmod 444 {local}/f; /run/offcopy {command.format(local)}")
    client.forget()
    marks = here.run("getfattr -R -e hex -n user.cifs.dosattrib copy | grep -o '=0x..'").split()
    assert marks and not any(int(mark[1:], 16) & HIDDEN for mark in marks)


@pytest.mark.parametrize("name", ["nfs4.2", "nfs3", "smb"])
def test_a_sync_settles(on, name):
    client, here = on(name)
    local = local_tree(here)
    here.run(f"cd {local}; ln f twin; ln -s f link; setfattr -n user.colour -v red f")
    done = here.attempt(f"/run/offcopy sync {local} copy")
    assert done.returncode == 0 and all("notice:" in line for line in done.stderr.splitlines()), (
        done
    )
    assert bool(done.stderr) == (name != "nfs4.2")
    client.forget()
    assert changes(here, f"{local} copy") == [0, 0, 0, 0]


def test_another_spelling_on_samba_is_an_overlap(on, stack):
    _, here = on("smb")
    # A client that meets one directory under two names makes up inode numbers from then on.
    stack.callback(here.guest.run, f"umount /mnt/smb; {MOUNT_SMB} //127.0.0.1/xfs /mnt/smb")
    here.run("mkdir -p photos/new; echo precious >photos/new/f")
    for command in ("sync --delete photos/new PHOTOS", "cp photos/new/f photos/new/F"):
        assert here.attempt(f"/run/offcopy {command}").returncode == 1
        assert here.guest.run(f"cat {here / 'photos/new/f'}") == "precious\n"


@pytest.mark.parametrize("other", ["/mnt/nfs3", "/mnt/smb", "/srv/xfs"])
def test_one_share_by_two_protocols_is_an_overlap(on, other):
    _, here = on("nfs4.2")
    here.run("mkdir -p data/new; echo precious >data/new/f")
    same = f"{other}/{here.outside.name}/data"
    for command in (f"sync --delete data/new {same}", f"cp data/new/f {same}/new/f"):
        assert here.attempt(f"/run/offcopy {command}").returncode == 1
        assert here.guest.run(f"cat {here / 'data/new/f'}") == "precious\n"


@pytest.mark.parametrize("command", ["cp -a", "sync"])
def test_an_nfs4_acl_is_copied_or_reported(on, command):
    """Linux's server stores an NFSv4 ACL as a POSIX one."""
    _, here = on("nfs4.2")
    here.guest.run(f"cd {here.outside}; echo 1 >f; setfacl -m u:1234:r f")
    here.run(f"/run/offcopy {command} f copy")
    assert "user:1234:r--" in here.guest.run(f"getfacl -n {here / 'copy'}")
    said = here.attempt(f"/run/offcopy {command} f /run/acl-{here.outside.name}").stderr
    assert "acl" in said.replace("/run/acl", "").lower()
