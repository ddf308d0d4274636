"""Operands that overlap through mounts, the root, and other filesystems."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from labkit import storage
from labkit.commands import offcopy, report
from labkit.storage import run


@pytest.fixture
def bind(stack):
    def bind(source, point):
        return stack.enter_context(storage.mounted(point, "mount", "--bind", source, point))

    return bind


@pytest.mark.parametrize("way", ["bind mount", "second mount of a share"])
@pytest.mark.parametrize("command", [["cp", "-aT"], ["mv", "-T"]])
def test_one_tree_under_two_mounts_is_refused(scratch, mount, bind, way, command):
    backing = mount("tmpfs")
    (backing / "tree").mkdir()
    (backing / "tree/file").write_text("only copy")
    if way == "bind mount":
        one, other = backing, bind(backing, scratch / "bound")
    else:
        one, other = mount("lagfs", backing), mount("lagfs", backing)
    for source, destination in [("tree/file",) * 2, ("tree",) * 2, ("tree", "tree/inside")]:
        done = offcopy(*command, one / source, other / destination)
        assert done.returncode == 1 and re.search("same file|itself", done.stderr), done
        assert os.listdir(backing) == ["tree"] and os.listdir(backing / "tree") == ["file"]
        assert (backing / "tree/file").read_text() == "only copy"


@pytest.mark.parametrize("command", [["cp", "-a"], ["mv"]])
def test_a_destination_in_a_bind_mount_of_a_part_of_the_source_is_refused(
    scratch, mount, bind, command
):
    tree = mount("tmpfs") / "tree"
    (tree / "inner").mkdir(parents=True)
    (tree / "file").write_text("only copy")
    bound = bind(tree / "inner", scratch / "bound")
    done = offcopy(*command, tree, bound)
    assert done.returncode == 1 and "itself" in done.stderr, done
    assert sorted(os.listdir(tree)) == ["file", "inner"] and os.listdir(bound) == []


def test_the_root_of_a_chroot_is_refused_under_every_name(mount, bind):
    root = mount("tmpfs")
    shutil.copy(os.environ["OFFCOPY"], root / "rm")
    for library in re.findall(r"/\S+", run("ldd", root / "rm")):
        Path(f"{root}{library}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, f"{root}{library}")
    (root / "link").symlink_to("/")
    (root / "above").mkdir()
    bind(root, root / "above/bound")
    before = sorted(os.listdir(root))
    for name in ["/", "//", "/link/", "/above/bound", "/above"]:
        done = subprocess.run(["chroot", root, "/rm", "-rf", name], capture_output=True, text=True)
        assert done.returncode == 1 and "dangerous to operate recursively" in done.stderr, name
        assert sorted(os.listdir(root)) == before


def test_another_filesystem_is_left_out_on_request(mount, stack):
    top = mount("tmpfs")
    (top / "tree").mkdir()
    inner = stack.enter_context(storage.filesystem(top / "tree/inner", "tmpfs"))
    for folder in (inner, top / "tree"):
        (folder / "file").write_text("data")
    report("cp", "-rx", top / "tree", top / "copy")
    assert (top / "copy/file").exists() and os.listdir(top / "copy/inner") == []
    for flag, operand in [("--one-file-system", top / "tree"), ("--preserve-root=all", inner)]:
        done = offcopy("rm", "-r", flag, operand)
        assert done.returncode == 1 and "on a different device" in done.stderr
    assert os.listdir(top / "tree") == ["inner"] and os.listdir(inner) == ["file"]
