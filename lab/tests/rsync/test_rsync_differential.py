"""offcopy beside the installed rsync, on seeded scenes. SCENES=0-3000 runs a long campaign."""

import collections
import os
import re
import shutil
from pathlib import Path

import pytest

from labkit import pairs
from labkit.hosts import two_hosts
from labkit.rsync_scenes import ITEM, Scene

MANUAL = Path(__file__).parents[3] / "docs/rsync.md"
# Scenes in which rsync 3.5.0 does not do what its manual says, each looked at by itself.
EXAMINED = {
    637: "leaves a directory without its mode and time, under a default ACL",
    650: "copies into a directory that a device of the same name hides",
    1652: "gives a new file none of its directory's default ACL",
    1773: "leaves an inherited ACL on copies, in spite of -A",
    1871: "changes the owner of a link that -K has followed",
    1932: "loses an extended attribute, with --inplace",
    2187: "writes through a link in DEST, with --ignore-existing",
    2399: "looks through a link in DEST that it would have replaced, with -n",
    2708: "ignores an anchored rule in a directory whose path has a backslash",
}


def name_of(line):
    """The last component of the path in a line of -i."""
    path = re.split(rb" [-=]> ", ITEM.fullmatch(line)[2])[0].rstrip(b"/")
    path = re.sub(rb"\\#(\d{3})", lambda code: bytes([int(code[1], 8)]), path)
    return os.path.basename(os.fsdecode(path))


def names(paths):
    return {os.path.basename(path) for path in paths}


def is_directory(tree, path):
    return path in tree and tree[path]["mode"].startswith("d")


def without_suffix(path):
    return re.sub(r"(~|\.1|\.old)+$", "", path)


def changed_lines(theirs, ours):
    counts = collections.Counter(theirs.items), collections.Counter(ours.items)
    return [*(counts[0] - counts[1]), *(counts[1] - counts[0])]


def changed_fields(theirs, ours):
    """For each path that differs, how. `presence` says that only one tree has it."""
    found = {}
    for path in theirs.tree.keys() | ours.tree.keys():
        a, b = theirs.tree.get(path), ours.tree.get(path)
        if a != b:
            found[path] = {key for key in a if a[key] != b[key]} if a and b else {"presence"}
    return found


def linked(scene, *tops):
    """The paths below these tops that were one of several names of a file."""
    names = collections.Counter(entry["inode"] for entry in scene.before.values())
    paths = [path for path, entry in scene.before.items() if names[entry["inode"]] > 1]
    return {path for path in paths if path.split("/")[0] in tops}


class Difference:
    """How two outcomes differ. Each rule takes away what one row of the manual explains."""

    def __init__(self, scene, theirs, ours, far):
        self.scene, self.theirs, self.ours, self.far = scene, theirs, ours, far
        self.lines, self.fields = changed_lines(theirs, ours), changed_fields(theirs, ours)
        self.statuses = {theirs.status, ours.status}

    def left(self):
        return (len(self.statuses) - 1, len(self.lines), len(self.fields))

    def drop(self, line=lambda _: False, path=lambda *_: False):
        self.lines = [it for it in self.lines if not line(it)]
        self.fields = {it: how for it, how in self.fields.items() if not path(it, how)}

    def drop_all(self):
        self.lines, self.fields, self.statuses = [], {}, {0}

    def is_untouched(self, path):
        return self.scene.before.get(path) == self.ours.tree.get(path)

    def hard_links(self):
        scene = self.scene
        shared = names(linked(scene, "d"))
        several = names(linked(scene, "s", "t") if scene.has("-aH") else [])
        if scene.has("-aH") and scene.has("-L", "-k", "--copy-unsafe"):
            several |= names(path for path, it in scene.before.items() if it["target"])
        if scene.has("--link-dest", "--copy-dest", "--existing", "--ignore-e", "-u", "--size-only"):
            shared |= several
        self.drop(
            line=lambda line: name_of(line) in shared | several and line[1:2] != b"d",
            path=lambda path, how: (
                without_suffix(os.path.basename(path)) in shared
                and ("data" not in how or scene.has("--inplace", "--size-only", "-u"))
                or (shared and how == {"inode"})
                or (shared and how == {"time"} and is_directory(self.ours.tree, path))
            ),
        )

    def backups(self):
        if self.scene.has("-b", "--backup-dir"):
            self.drop(
                line=lambda line: line.startswith(b"*deleting")
                and (without_suffix(name_of(line)) != name_of(line) or line.endswith(b"/")),
                path=lambda path, how: path in self.ours.tree
                and "data" not in how
                and (path.startswith("kept") or without_suffix(path) != path or how == {"inode"}),
            )

    def codes(self):
        scene = self.scene
        odd = names(
            path
            for path, it in scene.before.items()
            if re.search("[sS]", it["mode"]) or "system.posix_acl_access" in it["xattrs"]
        )
        with_earlier = scene.has("--link-dest", "--copy-dest")
        self.drop(
            line=lambda line: (line.startswith(b".") and name_of(line) in odd)
            or (scene.has("--mkpath", "--existing") and name_of(line) == ".")
            or (scene.has("--delete-before") and line.startswith(b".d"))
            or (scene.has("-n") and line.startswith(b"*deleting") and self.is_dry_excess(line))
            or (with_earlier and line[1:2] == b"d" and scene.has("-O", "-b"))
            or (with_earlier and line[1:2] == b"L" and scene.has("-J"))
            or (with_earlier and re.match(rb"[.h]. {9}", line))
            or (with_earlier and re.match(rb"c[fd]..[.t]p", line) and name_of(line) in odd)
            or (scene.has("--copy-dest") and line.startswith(b"cf..T...... "))
        )

    def is_dry_excess(self, line):
        return line in self.theirs.items and (line.endswith(b"/") or line in self.ours.items)

    def modes_of_earlier_files(self):
        scene = self.scene
        keeps_modes = scene.has("-a", "-rlpt") and not scene.has("--no-p")
        if scene.has("--link-dest", "--copy-dest", "-b") and not keeps_modes:
            self.drop(path=lambda _, how: "mode" in how and how <= {"mode", "xattrs"})

    def directory_and_file(self):
        if b"not all that is in it could be deleted" in self.ours.stderr:
            self.drop_all()
        if self.scene.has("--ignore-existing"):
            self.drop(path=lambda path, how: how <= {"time", "mode"} and self.is_untouched(path))
            if re.search(b"Not a directory|Too many levels", self.theirs.stderr):
                self.statuses = {0}
                self.drop(line=lambda line: line.startswith(b"cd"))

    def missing_source(self):
        is_special = self.scene.has("-m", "--del") or len(self.scene.operands) > 2
        is_dangling = b"has no referent" in self.theirs.stderr and is_special
        if self.ours.status == 23 and (is_dangling or b"nothing is deleted" in self.ours.stderr):
            self.drop_all()
        if (
            self.scene.has("-L")
            and self.scene.has("--files-from")
            and b"link_stat" in self.theirs.stderr
        ):
            self.statuses -= {0}

    def removing_sources(self):
        if self.scene.has("--remove-source-files") and self.ours.status == 23:
            if b"secure-open-parent" in self.theirs.stderr:
                self.drop_all()
            elif re.search(b"cannot open 'd/.*Permission denied", self.ours.stderr):
                self.statuses = {23}
                self.drop(path=lambda path, _: path.startswith("s/") and path in self.ours.tree)

    def rules_in_directories(self):
        scene = self.scene
        if scene.has("-F", ":n ") and (len(scene.operands) > 2 or scene.has("-R", "--files-from")):
            self.drop_all()

    def empty_directories(self):
        scene, trees = self.scene, (self.theirs.tree, self.ours.tree)
        made = [line for line in self.theirs.items if not line.startswith(b"*")]
        if len(made) == 1 and made[0].startswith(b"cd") and scene.operands[-1] == "new":
            self.drop_all()
        if scene.has("-R", "--files-from") or scene.has("-m") and len(scene.operands) > 2:
            self.drop(
                line=lambda line: line[1:2] == b"d",
                path=lambda path, _: any(is_directory(tree, path) for tree in trees),
            )

    def far_sources(self):
        is_made = [is_directory(it.tree, "new") for it in (self.theirs, self.ours)]
        if self.far == "sources" and len(self.scene.operands) > 2 and is_made == [False, True]:
            inside = [it["data"] for path, it in self.ours.tree.items() if path.startswith("new/")]
            if inside == [it["data"] for path, it in self.theirs.tree.items() if path == "new"]:
                self.drop(path=lambda path, _: path.split("/")[0] == "new")

    def faults_of_rsync(self):
        fails = rb"Invalid argument|protocol incompatibility|gen_entry_copy_xattrs"
        if re.search(fails, self.theirs.stderr) or self.scene.seed in EXAMINED:
            self.drop_all()
        if self.scene.has("-L", "-k") and self.scene.has("-aX", "-aHAX"):
            lost = self.theirs.tree
            self.drop(path=lambda path, how: how == {"xattrs"} and not lost[path]["xattrs"])


ROWS = {
    "Hard links": Difference.hard_links,
    "Backups": Difference.backups,
    "Codes of `-i`": Difference.codes,
    "New files without `-p`": Difference.modes_of_earlier_files,
    "A directory and a file of one name": Difference.directory_and_file,
    "A missing source": Difference.missing_source,
    "`--remove-source-files`": Difference.removing_sources,
    "Rules in directories": Difference.rules_in_directories,
    "Empty directories": Difference.empty_directories,
    "Sources on another host": Difference.far_sources,
    "Faults of rsync 3.5.0": Difference.faults_of_rsync,
}


def listed_differences(difference):
    """The rows of the manual that explain a difference. What they do not is left in it."""
    rows = []
    for row, explain in ROWS.items():
        before = difference.left()
        explain(difference)
        rows += [row] * (difference.left() != before)
    return rows


def remote_shell(scene, hosts, room):
    """Starts the far command in the scene. Only root can use the key, so others get a pipe."""
    login = "sh -c" if scene.user else f"{hosts.ssh} far"
    shell = room / f"shell{scene.user}"
    shell.write_text(f'#!/bin/sh\nshift\nexec {login} "cd $PWD; PATH={room}:/bin; umask 022; $*"\n')
    shell.chmod(0o755)
    return f"--rsh={shell}"


@pytest.mark.parametrize("far", ["", "sources", "destination"])
def test_scenes_differ_only_as_the_manual_lists(mount, scratch, stack, far):
    """rsync always runs on one host, where it has the same result."""
    first, last = map(int, os.environ.get("SCENES", "0-60" if far else "0-200").split("-"))
    room, counts, unlisted = mount("tmpfs"), collections.Counter(), []
    hosts = far and stack.enter_context(two_hosts(scratch / "hosts"))
    # Some scenes run as a user who may not be able to reach the build.
    shutil.copy(os.environ["OFFCOPY"], room)
    for seed in range(first, last):
        scene = Scene(room / "scene", seed)
        far_operands = {"sources": scene.operands[:-1]}.get(far, [])
        if re.search(r"[*?[\\]", "".join(far_operands)):
            counts["with wildcards, which the real rsync gets"] += 1
            pairs.remove(scene.root)
            continue
        program = [room / "offcopy", "rsync", *([remote_shell(scene, hosts, room)] if far else [])]
        theirs, ours = scene.play("rsync"), scene.play(*program, far=far)
        pairs.remove(scene.root)
        difference = Difference(scene, theirs, ours, far)
        counts["alike"] += not any(difference.left())
        counts.update(listed_differences(difference))
        if any(difference.left()):
            left = difference.statuses, difference.lines, difference.fields
            unlisted.append(ascii((seed, str(scene), *left)))
    print(dict(counts))
    assert not unlisted, "\n".join(unlisted)
    assert counts["alike"] > (0.7 if far else 0.85) * (last - first)
    assert all(f"| {row} |" in MANUAL.read_text() for row in ROWS)
