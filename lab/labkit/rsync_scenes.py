"""Seeded trees and rsync command lines, and what a program makes of them.

A scene is a directory with the sources `s` and `t`, the destination `d`, an earlier copy `old`,
and lists. Commands run in a copy of it, so that every path that they print is the same.
"""

import os
import random
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit import pairs
from labkit.storage import run

USER = 1234
ITEM = re.compile(rb"(\*deleting  |[<>ch.][fdLDS][a-zT.+ ]{9}) (.*)")

BASES = ["-a"] * 10 + [
    "-aHAX",
    "-aH",
    "-aX",
    "-aA",
    "-r",
    "-rt",
    "-rlt",
    "-rlpt",
    "-d",
    "-dlt",
    "-t",
]
# One of each group at most, with this chance.
FLAGS = [
    (0.45, "--delete --delete --del --delete-after --delete-before --delete-excluded --force"),
    (0.3, "-c -u -I --size-only --ignore-existing --existing --min-size=2 --max-size=1 -@-1 -@2"),
    (0.2, "--no-o --no-g --no-p --no-t --no-D --no-l --no-specials -O -J"),
    (0.1, "--chmod=Dg+s,Fo-w,+X --chmod=D2775,F664 --chmod=go= --chmod=g=u --chmod=a=rX,u+w"),
    (0.1, "--chown=1:2 --chown=:1 --usermap=0-1:7,*:8 --groupmap=root:5,d*:6 --usermap=:9"),
    (0.15, "-L -k -K --safe-links --copy-unsafe-links"),
    (0.15, "-b -b --backup-dir=../kept --backup-dir=../kept,--suffix=.old -b,--suffix=.1"),
    (0.15, "--link-dest=../old --link-dest=../old --link-dest=../t,--link-dest=../old"),
    (0.03, "--copy-dest=../old"),
    (0.1, "-m"),
    (0.1, "-n"),
    (0.07, "--remove-source-files"),
    (0.07, "--inplace"),
    (0.05, "-i"),
    (0.1, "-z -W -S --partial --numeric-ids -x -v"),
]


@dataclass
class Outcome:
    status: int
    items: list[bytes]
    tree: pairs.State
    stdout: bytes
    stderr: bytes


def some_paths(root: Path, rng: random.Random, count: int) -> list[str]:
    """Paths below `root`, with or without a slash after those of directories."""
    paths = rng.choices(pairs.entries(root)[1:] or [root / "none"], k=count)
    slash = [pairs.is_folder(path) and rng.random() < 0.4 for path in paths]
    return [str(path.relative_to(root)) + "/" * it for path, it in zip(paths, slash, strict=True)]


def random_rule(rng: random.Random) -> str:
    prefix = rng.choice(["-", "-", "-", "+", "P", "H", "R", "S", "-p", "-!", "protect", "-r"])
    return f"{prefix} {pairs.random_pattern(rng)}"


def add_links(root: Path, rng: random.Random) -> None:
    """Links to directories, and links that leave the tree. None of them makes a cycle."""
    folders = [path for path in pairs.entries(root) if pairs.is_folder(path)]
    for folder in rng.choices(folders, k=3):
        path = folder / rng.choice(pairs.NAMES)
        if not pairs.is_folder(path):
            path.unlink(missing_ok=True)
            target = rng.choice([*folders, root.parent / "outside", root.parent / "outside/f"])
            path.symlink_to(os.path.relpath(target, folder))
    for path in pairs.entries(root):
        if path.is_symlink() and os.path.isdir(path):
            below = pairs.entries(path.resolve())
            if any(it.is_symlink() and os.path.isdir(it) for it in below):
                path.unlink()


class Scene:
    def __init__(self, root: Path, seed: int) -> None:
        self.root, self.seed, self.rng = root, seed, random.Random(seed)
        rng = self.rng
        self.flags = [rng.choice(BASES), "-i"]
        for chance, group in FLAGS:
            if rng.random() < chance:
                self.flags += re.split(",(?=--)", rng.choice(group.split()))
        if self.has("--copy-dest") and self.has("--link-dest"):
            self.flags.remove("--copy-dest=../old")
        self.make_trees()
        self.add_rules()
        self.operands = self.choose_operands()
        self.user = USER if rng.random() < 0.15 else 0
        if self.user:
            run("chown", "-hR", f"{USER}:{USER}", root)
            run("chmod", "-R", "u+rwX", root)
        for path in pairs.entries(root):
            if path.lstat().st_mtime_ns >= pairs.RECENT:
                pairs.stamp(path, rng)
        self.before = pairs.state(root)

    def has(self, *starts: str) -> bool:
        return any(flag.startswith(starts) for flag in self.flags)

    def make_trees(self) -> None:
        root, rng = self.root, self.rng
        (root / "outside").mkdir(parents=True)
        (root / "outside/f").write_text("outside")
        pairs.random_pair(root / "s", root / "d", rng)
        for name in ("t", "old"):
            run("cp", "-a", root / "s", root / name)
            pairs.mutate(root / name, rng, rng.randrange(15), links=False)
        if not self.has("-aH") and rng.random() < 0.9:
            run("cp", "-a", "--no-preserve=links", root / "d", root / "unlinked")
            pairs.remove(root / "d")
            (root / "unlinked").rename(root / "d")
        if self.has("-L", "-k", "-K", "--safe", "--copy-unsafe"):
            for name in ("s", "t", "d"):
                add_links(root / name, rng)

    def add_rules(self) -> None:
        rng = self.rng
        for _ in range(rng.choice([0, 0, 0, 1, 2, 4])):
            pattern = pairs.random_pattern(rng)
            choices = [f"--exclude={pattern}", f"--include={pattern}", f"-f{random_rule(rng)}"]
            self.flags.append(rng.choice(choices))
        if rng.random() < 0.05:
            self.write_rules(self.root / "rules")
            self.flags.append("--filter=merge rules")
        if rng.random() < 0.1:
            self.flags += rng.choice([["-F"], ["-FF"], ["-f", ":n .rsync-filter"]])
            trees = [path for name in "sd" for path in pairs.entries(self.root / name)]
            for folder in rng.choices([self.root, *filter(pairs.is_folder, trees)], k=4):
                self.write_rules(folder / ".rsync-filter")

    def write_rules(self, path: Path) -> None:
        path.write_bytes(os.fsencode("".join(random_rule(self.rng) + "\n" for _ in range(3))))

    def choose_operands(self) -> list[str]:
        root, rng = self.root, self.rng
        form = rng.choices(
            ["contents", "named", "merged", "paths", "relative", "list"], [9, 2, 2, 2, 2, 2]
        )[0]
        paths = some_paths(root / "s", rng, rng.randrange(1, 4))
        sources = {
            "contents": [rng.choice(["s/", "s/", "s/."])],
            "named": ["s"],
            "merged": rng.choice([["s/", "t/"], ["s", "t"], ["t/", f"s/{paths[0]}"]]),
            "paths": [f"s/{path}" for path in paths] + ["s/missing"] * (rng.random() < 0.1),
            "relative": [rng.choice(["s/./", "s/./", "s/", "./s/"]) + path for path in paths],
            "list": ["s"],
        }[form]
        if form == "relative":
            self.flags += ["-R"] + ["--no-implied-dirs"] * (rng.random() < 0.1)
        elif form == "list":
            (root / "list").write_bytes(b"\n".join(map(os.fsencode, paths)))
            self.flags += ["--files-from=list"] + rng.choice([[], [], ["-r"], ["-r"], ["--no-R"]])
        elif form == "named":
            for name in ("d", "old"):
                (root / name).rename(root / "moved")
                (root / name).mkdir()
                (root / "moved").rename(root / name / "s")
        destination = rng.choices(["d", "d/", "new", "new/", "new/deep/"], [8, 8, 2, 2, 0.5])[0]
        if destination == "new/deep/" and rng.random() < 0.7:
            self.flags.append("--mkpath")
        return [*sources, destination]

    def play(self, *program: str, far: str = "") -> Outcome:
        """Runs the command in a copy of the scene. The scene's own directory is not compared.

        `far` says which operands are on the host `far`: the `sources`, or the `destination`.
        """
        stage = self.root.with_name("stage")
        run("cp", "-a", self.root, stage)
        *sources, destination = self.operands
        sources = [f"far:{source}" if far == "sources" else source for source in sources]
        words = [*program, *self.flags, *sources, "far:" * (far == "destination") + destination]
        who: dict[str, Any] = {"user": self.user, "group": self.user, "extra_groups": [1]}
        done = subprocess.run(words, cwd=stage, capture_output=True, timeout=60, umask=0o022, **who)
        tree = pairs.state(stage, without={"."})
        pairs.remove(stage)
        items = sorted(line for line in done.stdout.splitlines() if ITEM.fullmatch(line))
        return Outcome(done.returncode, items, tree, done.stdout, done.stderr)

    def __str__(self) -> str:
        return f"as {self.user}: {self.flags + self.operands}"
