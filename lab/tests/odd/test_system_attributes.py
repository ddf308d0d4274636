"""Extended attributes that belong to the filesystem: Lustre, NFSv4 ACLs, SELinux and Samba."""

import os
import struct

import pytest

from labkit.commands import offcopy
from labkit.contents import changes, files, make, succeed

TREE = {"f": "first", "sub/g": "second"}
COPIES = ["cp -a", "mv", "sync"]
LAYOUT = {"lustre.lov", "trusted.lov", "trusted.lma", "trusted.link", "trusted.som"}
LABEL, DEFAULT_LABEL = b"system_u:object_r:etc_t:s0\0", b"system_u:object_r:default_t:s0\0"
# Each lets the user 1234 read. The first is RFC 8881's form; the second has numbers for names.
ACLS = {
    "nfs4_acl": ("system.nfs4_acl", struct.pack(">5I4s", 1, 0, 0, 1, 4, b"1234")),
    "zfs_acl": ("system.nfs4_acl_xdr", struct.pack(">7I", 0, 1, 0, 0, 0, 1, 1234)),
}


def test_a_lustre_layout_is_no_difference_and_is_not_removed(odd, plain):
    store = odd("lustre")
    for source in (make(plain, TREE), make(store.root / "source", TREE)):
        os.setxattr(source / "f", "user.colour", b"red")
        copy = make(store.root / f"copy of {source.name}", {"sub/g": "second"})
        assert succeed("sync", source, copy) == []
        assert changes(source, copy) == {}
        assert offcopy("cmp", "-m", source, copy).stdout == ""
        assert set(os.listxattr(copy / "f")) == LAYOUT | {"user.colour"}
        assert set(os.listxattr(copy / "sub")) == set(os.listxattr(copy / "sub/g")) == LAYOUT


@pytest.mark.parametrize("command", [*COPIES, "cp -r --preserve=xattr"])
def test_a_lustre_layout_stays_behind(odd, plain, command):
    source = make(odd("lustre").root / "source", TREE)
    assert succeed(*command.split(), source, plain / "copy") == []
    assert os.listxattr(plain / "copy/f") == os.listxattr(plain / "copy/sub") == []


def with_acl(odd, kind):
    source = make(odd(kind).root / "source", TREE)
    for name in ("f", "sub"):
        os.setxattr(source / name, *ACLS[kind])
    return source


@pytest.mark.parametrize("kind", ACLS)
@pytest.mark.parametrize("command", [*COPIES, "cp -rp"])
def test_an_nfs4_acl_is_copied_where_both_ends_have_them(odd, kind, command):
    source, copy, (name, acl) = with_acl(odd, kind), odd(kind).root / "copy", ACLS[kind]
    assert succeed(*command.split(), source, copy) == []
    assert os.getxattr(copy / "f", name) == os.getxattr(copy / "sub", name) == acl


@pytest.mark.parametrize("kind", ACLS)
def test_an_nfs4_acl_is_compared_and_mended(odd, kind):
    source, copy, (name, acl) = make(odd(kind).root, TREE), odd(kind).root / "copy", ACLS[kind]
    succeed("sync", source, copy)
    os.setxattr(source / "f", name, acl)
    assert offcopy("cmp", "-m", source, copy).returncode == 1
    assert changes(source, copy) == {"mended": 1}
    assert os.getxattr(copy / "f", name) == acl
    assert changes(source, copy) == {}


@pytest.mark.parametrize("kind", ACLS)
@pytest.mark.parametrize("command", COPIES)
def test_an_nfs4_acl_that_cannot_be_kept_is_reported(odd, plain, kind, command):
    source = with_acl(odd, kind)
    done = offcopy(*command.split(), source, plain / "copy")
    assert "acl" in done.stderr.replace(str(plain.parent), "").lower()
    if command == "sync":
        assert (done.returncode, done.stderr.count("notice:")) == (0, 1)
        assert changes(source, plain / "copy") == {}


@pytest.mark.parametrize("command", COPIES)
def test_an_nfs4_acl_that_says_what_the_mode_says_is_no_loss(odd, plain, command):
    store = odd("nfs4_acl")
    assert succeed(*command.split(), make(plain / "source", TREE), store.root / "there") == []
    assert succeed(*command.split(), store.root / "there", plain / "back") == []
    if command == "sync":
        assert changes(plain / "source", store.root / "there") == {}


@pytest.mark.parametrize(
    ("command", "label"),
    [
        ("cp", DEFAULT_LABEL),
        ("cp -p", DEFAULT_LABEL),
        ("cp -a", LABEL),
        ("cp -a --no-preserve=context", DEFAULT_LABEL),
        ("cp -aZ", DEFAULT_LABEL),
        ("mv", LABEL),
        ("mv -Z", DEFAULT_LABEL),
        ("sync", LABEL),
    ],
)
def test_a_label_goes_along_as_gnus_manual_says(odd, command, label):
    source, target = make(odd("selinux").root, TREE), odd("selinux").root
    os.setxattr(source / "f", "security.selinux", LABEL)
    succeed(*command.split(), source / "f", target / "f")
    assert os.getxattr(target / "f", "security.selinux") == label


def test_a_label_that_is_demanded_arrives_or_is_an_error(odd):
    """GNU's cp refuses the option where the kernel has no SELinux."""
    source, target = make(odd("selinux").root, TREE), odd("selinux").root
    os.setxattr(source / "f", "security.selinux", LABEL)
    done = offcopy("cp", "--preserve=context", source / "f", target / "f")
    if done.returncode:
        assert "security context" in done.stderr
    else:
        assert os.getxattr(target / "f", "security.selinux") == LABEL


def test_a_label_that_only_the_destination_has_is_no_difference(odd, plain):
    copy = odd("selinux").root / "copy"
    assert succeed("sync", make(plain, TREE), copy) == []
    assert changes(plain, copy) == {}


@pytest.mark.parametrize("command", ["mv", "sync", "cp -r", "cat"])
def test_a_copy_on_samba_is_visible(odd, plain, command):
    root, source = odd("hides_dot_files").root, make(plain / "source", TREE)
    if command == "cat":
        succeed("cat", source / "f", "-o", root / "f")
    else:
        succeed(*command.split(), source, root / "copy")
    assert "first" in files(root).values()
    for path in root.rglob("*"):
        assert not os.getxattr(path, "user.cifs.dosattrib")[0] & 2, path
