"""Seeded scenes for `cp`, `mv` and `rm`: a small tree, a command line, and who runs it."""

import os
import random
import shutil
import stat
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

USER = 54321
TIMES = [1_000_000_000_123_456_789, 1_100_000_000_000_000_000, 1_200_000_000_500_000_000]
NAMES = ["a", "b", "c", "d", "e", "a~", "b.~1~", "it's", "x y"]
# The scene's folder `far` is another filesystem.
FAR = "far"

SHARED_FLAGS = """-v -v -v -f -i -n -u --update=all --update=none --update=none-fail --update=older
    -b --backup=numbered --backup=simple --backup=existing --backup=none -S.old -T
    --strip-trailing-slashes -Z --verb --no-c"""
FLAGS = {
    "cp": SHARED_FLAGS
    + """ -r -r -r -r -r -R -a -a -a -a -p -p -d -L -P -H -l -s -x --parents --attributes-only
    --remove-destination --preserve=links --preserve=mode --preserve=timestamps,own --preserve=all
    --no-preserve=mode --no-preserve=links --no-preserve=ownership --keep-directory-symlink
    --sparse=always --sparse=never --reflink=auto --reflink=never --reflink --rec --re""",
    "mv": SHARED_FLAGS + " --no-copy --exchange",
    "rm": """-r -r -r -r -R -f -f -v -v -v -d -i -I --interactive=once --interactive=never
    --interactive --one-file-system --preserve-root --preserve-root=all ---presume-input-tty""",
}


@dataclass
class Node:
    path: str
    kind: str
    mode: int
    owner: int
    time: int
    # A link's target, or a file's contents.
    text: str


@dataclass
class Outcome:
    status: int
    stdout: list[str]
    stderr: list[str]
    tree: dict[str, tuple[object, ...]]


@dataclass
class Scene:
    seed: int
    nodes: list[Node] = field(default_factory=list)

    def __post_init__(self) -> None:
        rng = random.Random(self.seed)
        self.tool = rng.choice(["cp", "cp", "cp", "mv", "mv", "rm"])
        self.user = rng.choice([0, USER])
        self.umask = rng.choice([0o022, 0o022, 0o077, 0o002])
        self.answers = "".join(rng.choice(["y\n", "y\n", "n\n"]) for _ in range(rng.randrange(20)))
        self.variables = rng.choice(
            [{}] * 10
            + [{"VERSION_CONTROL": "t"}, {"SIMPLE_BACKUP_SUFFIX": ".v"}, {"POSIXLY_CORRECT": "1"}]
        )
        self.folders = ["", FAR + "/"]
        for _ in range(rng.randint(4, 18)):
            self._add_node(rng)
        flags = rng.choices(FLAGS[self.tool].split(), k=rng.choice([0, 1, 1, 2, 2, 3, 4]))
        operands = [self._operand(rng) for _ in range(rng.choice([1, 1, 1, 1, 2, 3]))]
        self.sources = list(operands)
        if self.tool != "rm":
            into_folder = len(operands) > 1 or "--parents" in flags or rng.random() < 0.3
            last = rng.choice(self.folders).rstrip("/") or "."
            last = last if into_folder else self._operand(rng, missing=0.35)
            operands = ["-t", last, *operands] if rng.random() < 0.1 else [*operands, last]
        self.flags = flags
        self.arguments = operands + flags if rng.random() < 0.15 else flags + operands

    def _add_node(self, rng: random.Random) -> None:
        folder = rng.choice(self.folders)
        path = folder + rng.choice(NAMES[:4] if rng.random() < 0.7 else NAMES)
        if any(node.path == path for node in self.nodes):
            return
        kind = rng.choice(["file"] * 5 + ["folder"] * 4 + ["symlink"] * 3 + ["link", "link"])
        mode = rng.choice([0o644] * 6 + [0o600, 0o755, 0o444, 0o000, 0o666, 0o4755])
        text = f"{path} " * rng.choice([0, 1, 1, 1, 3000])
        files = [n.path for n in self.nodes if n.kind == "file" and is_far(n.path) == is_far(path)]
        if kind == "folder":
            self.folders.append(path + "/")
            mode = rng.choice([0o755] * 8 + [0o700, 0o777, 0o555, 0o300, 0o1777, 0o2755])
        elif kind == "symlink":
            target = rng.choice([node.path for node in self.nodes] + ["nowhere", path])
            text = os.path.relpath(target, folder or ".")
        elif kind == "link":
            kind, text = ("link", rng.choice(files)) if files else ("file", text)
        owner = self.user if rng.random() < 0.85 else USER - self.user
        self.nodes.append(Node(path, kind, mode, owner, rng.choice(TIMES), text))

    def _operand(self, rng: random.Random, missing: float = 0.05) -> str:
        if rng.random() < missing:
            path = rng.choice(self.folders) + rng.choice(["new", "new", "new", "no/new"])
        else:
            path = rng.choice(self.nodes).path
        return rng.choice(["{}"] * 25 + ["{}/", "{}/", "./{}", "{}//", "{}/."]).format(path)

    def build(self, root: Path) -> None:
        """Replaces what is in `root` and in its `far`."""
        for old in [*(root / FAR).iterdir(), *root.iterdir()]:
            if old != root / FAR:
                shutil.rmtree(old) if stat.S_ISDIR(old.lstat().st_mode) else old.unlink()
        for top in (root, root / FAR):
            os.chown(top, self.user, self.user)
            top.chmod(0o755)
        for node in self.nodes:
            path = root / node.path
            if node.kind == "folder":
                path.mkdir()
            elif node.kind == "symlink":
                path.symlink_to(node.text)
            elif node.kind == "link":
                path.hardlink_to(root / node.text)
            else:
                path.write_text(node.text)
        for node in (node for node in self.nodes if node.kind != "link"):
            path = root / node.path
            os.chown(path, node.owner, node.owner, follow_symlinks=False)
            if node.kind != "symlink":
                path.chmod(node.mode)
            os.utime(path, ns=(node.time, node.time), follow_symlinks=False)

    def play(self, root: Path, programs: Path) -> Outcome:
        self.build(root)
        self.before = snapshot(root)
        done = subprocess.run(
            [self.tool, *self.arguments],
            executable=programs / self.tool,
            cwd=root,
            env={"LC_ALL": "C", **self.variables},
            input=self.answers,
            user=self.user,
            group=self.user,
            extra_groups=[],
            umask=self.umask,
            capture_output=True,
            text=True,
            timeout=120,
        )
        # Siblings may be worked on in any order.
        stdout, stderr = (sorted(text.splitlines()) for text in (done.stdout, done.stderr))
        return Outcome(done.returncode, stdout, stderr, snapshot(root))


def is_far(path: str) -> bool:
    return path.startswith(FAR + "/")


def snapshot(root: Path) -> dict[str, tuple[object, ...]]:
    """Each entry's mode, owner, time, contents, and the first name of its inode."""
    paths = [Path(top, name) for top, folders, files in os.walk(root) for name in folders + files]
    first_names: dict[tuple[int, int], str] = {}
    tree: dict[str, tuple[object, ...]] = {}
    for path in sorted(paths):
        name, own = str(path.relative_to(root)), path.lstat()
        if stat.S_ISLNK(own.st_mode):
            text = os.readlink(path)
        else:
            text = path.read_text() if stat.S_ISREG(own.st_mode) else ""
        tree[name] = (
            stat.filemode(own.st_mode),
            (own.st_uid, own.st_gid),
            own.st_mtime_ns if own.st_mtime_ns in TIMES else "now",
            (len(text), text[:20]),
            first_names.setdefault((own.st_dev, own.st_ino), name),
        )
    return tree
