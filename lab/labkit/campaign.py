"""Seeded scenes of `cp`, `mv`, `sync --delete` and `cat --consume` on odd storage.

Whatever a command answers, three things must hold: every content that was not meant to go still
exists somewhere, exit 0 means equal, and after a sync that succeeded the next has nothing to do.
"""

import contextlib
import os
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from labkit.commands import offcopy
from labkit.contents import DIRECTORY, LINK, Tree, changes, read, read_one
from labkit.odd import REAL, Store, afresh
from labkit.storage import run

NAMES = ["a", "a", "b", "b", "c", "c", "A", "B", ".d", "e f"]
COMMANDS = ["cp -r", "cp -a", "mv", "mv", "sync --delete", "sync --delete", "cat --consume"]
# Files within a tree share times and often sizes, which tempts a command to take them for one.
# The two trees share no time, since a sync may then rightly skip a file.
SOURCE_TIMES = [1_000_000_000_123_456_789, 1_100_000_001_000_000_000]
TARGET_TIMES = [1_200_000_000_000_000_000]
SECONDS = 60


class Broken(Exception):
    """A promise did not hold. The first argument is its name."""


@dataclass(frozen=True)
class Place:
    """A path as the command is given it, as a scene builds it, and as it is judged."""

    given: Path
    built: Path
    truth: Path

    def __truediv__(self, name: str) -> "Place":
        return Place(self.given / name, self.built / name, self.truth / name)


def whole(path: Path) -> Tree:
    """The entry at `path` under the name ".", and all that is below it."""
    text = read_one(path)
    if text is None:
        return {}
    return {".": text} | (read(path) if text == DIRECTORY else {})


class Scene:
    def __init__(self, store: Store, second_mount: Path, plain: Path, seed: int) -> None:
        self.rng, self.store, self.texts = random.Random(seed), store, 0
        name = f"scene{seed}"
        self.odd = Place(store.root, store.scenery, store.truth) / name
        self.plain = Place(plain, plain, plain) / name
        # The other paths that lead to the odd directory.
        aliases = [store.root / name, second_mount / name, store.truth / name]
        self.aliases = aliases + [store.root / name.upper()] * 3 * store.folds
        self.command = self.rng.choice(COMMANDS)
        self.overlaps = self.rng.random() < 0.3
        self.arguments: list[object] = []

    def grow(self, top: Place, times: list[int], twins: bool = True) -> list[str]:
        """Makes a tree of as much as the storage can hold, and lists its directories."""
        rng, directories, files = self.rng, ["."], list[Path]()
        top.built.mkdir(parents=True)
        for _ in range(rng.randint(2, 12)):
            name = f"{rng.choice(directories)}/{rng.choice(NAMES)}"
            kind = rng.choice(["file"] * 6 + ["directory"] * 3 + ["twin", "twin", "link"])
            path, stamp, repeats = (
                top.built / name,
                rng.choice(times),
                rng.choice([0, *[1] * 8, 9000]),
            )
            self.texts += 1
            if os.path.lexists(path):
                continue
            if kind == "directory":
                path.mkdir()
                directories.append(name)
            elif kind == "link":
                with contextlib.suppress(OSError):
                    path.symlink_to(f"nowhere{self.texts:03}")
            elif kind == "twin" and files and twins:
                with contextlib.suppress(OSError):
                    path.hardlink_to(rng.choice(files))
            else:
                path.write_text(f"<text {self.texts:03}>" * repeats)
                os.utime(path, ns=(stamp, stamp))
                files.append(path)
        return directories

    def build(self) -> tuple[Place, Place]:
        """Makes the trees, and gives the source and the target, which may be missing."""
        rng, odd, plain = self.rng, self.odd, self.plain
        odd.built.mkdir()
        plain.built.mkdir()
        other = Place(rng.choice(self.aliases), odd.built, odd.truth)
        if self.overlaps:
            inner = rng.choice(self.grow(odd / "tree", SOURCE_TIMES))
            one, two = rng.sample([odd / "tree", other / "tree"], 2)
            return rng.choice([(one / inner, two), (one, two / inner), (one / inner, two / inner)])
        one, two = rng.choice([(plain, odd), (plain, odd), (odd, plain), (odd, odd), (odd, other)])
        self.grow(one / "source", SOURCE_TIMES)
        if rng.random() < 0.6:
            # cp writes in place, as GNU's does, so linked names would all get the last text.
            self.grow(two / "target", TARGET_TIMES, twins=not self.command.startswith("cp"))
        return one / "source", two / "target"

    def everything(self) -> list[str]:
        return [*read(self.odd.truth).values(), *read(self.plain.truth).values()]

    def perform(self, arguments: list[object], replaced: set[str]) -> int:
        """Runs the command, and checks that nothing is gone but what is in `replaced`."""
        self.arguments = [*self.command.split(), *arguments]
        precious = set(self.everything()) - replaced - {"", DIRECTORY}
        try:
            done = offcopy(*self.arguments, limit=SECONDS)
            if self.store.folds:
                afresh(self.store.root)
            after = "\0".join(self.everything())
        except (subprocess.TimeoutExpired, RecursionError) as error:
            raise Broken("runaway", type(error).__name__) from None
        if lost := [text[:16] for text in precious if text not in after]:
            raise Broken("lost", sorted(lost), done.stderr)
        if done.returncode not in (0, 1):
            raise Broken("crashed", done.returncode, done.stderr)
        self.said = done.stderr
        return done.returncode

    def join(self, source: Place, target: Place) -> int:
        entries = read(source.truth).items()
        names = sorted(name for name, text in entries if text != DIRECTORY and LINK not in text)
        parts = self.rng.sample(names, min(len(names), 4)) or ["missing"]
        target.built.mkdir(exist_ok=True)
        out = target / self.rng.choice([*parts, *NAMES[:2]])
        texts = [read_one(source.truth / part) or "" for part in parts]
        if out.truth.is_symlink():
            out = target / "out"
        replaced = {read_one(out.truth) or ""} - set(texts)
        status = self.perform([*(source.given / part for part in parts), "-o", out.given], replaced)
        if status == 0 and read_one(out.truth) != "".join(texts):
            raise Broken("unequal", "the result is not the parts")
        if status == 0 and any((source.truth / part).exists() for part in parts):
            raise Broken("unequal", "a part is left")
        return status

    def transfer(self, source: Place, target: Place) -> int:
        syncs, names = self.command.startswith("sync"), sorted(os.listdir(source.truth))
        if syncs or not names or not target.truth.exists() or self.rng.random() < 0.5:
            pairs = [(source, target)]
            arguments: list[object] = [*["-T"] * (not syncs), source.given, target.given]
        else:
            pairs = [(source / name, target / name) for name in names]
            arguments = [*(one.given for one, _ in pairs), target.given]
        expected = {
            two.truth / name: text for one, two in pairs for name, text in whole(one.truth).items()
        }
        replaced = {read_one(path) or "" for path in expected}
        if syncs:
            replaced = set() if self.overlaps else set(whole(target.truth).values())
        # As with GNU's tools, a copy into a directory above its source, or one operand after
        # another, may be told to replace a file that has yet to have its turn.
        tangled = self.overlaps and source.truth != target.truth
        tangled &= len(pairs) > 1 or self.command.startswith("cp")
        if not tangled:
            replaced -= set(expected.values())
        if status := self.perform(arguments, replaced):
            return status
        if not tangled:
            self.check_equal(expected)
        if syncs:
            self.check_settled(source, target, expected)
        stays = [one.given for one, _ in pairs if os.path.lexists(one.truth)]
        if self.command == "mv" and stays and not self.overlaps:
            raise Broken("unequal", "a source is left", stays)
        return 0

    def check_equal(self, expected: dict[Path, str]) -> None:
        # rclone uploads an empty file only some time after it is closed, whoever wrote it.
        empty = [path for path, text in expected.items() if not text]
        deadline = time.monotonic() + 5 * (self.store.kind == "rclone")
        while any(read_one(path) != "" for path in empty) and time.monotonic() < deadline:
            time.sleep(0.01)
        for path, text in expected.items():
            excused = text.startswith(LINK) and "sync" in self.command and "notice:" in self.said
            if read_one(path) != text and not excused:
                raise Broken("unequal", path, text[:16], (read_one(path) or "nothing")[:16])

    def check_settled(self, source: Place, target: Place, expected: dict[Path, str]) -> None:
        spell = str.lower if self.store.folds else str
        found = {spell(str(target.truth / name)) for name in read(target.truth)}
        if extra := found - {spell(str(path)) for path in expected}:
            raise Broken("unequal", "not deleted", extra)
        try:
            again: object = changes("--delete", source.given, target.given)
        except AssertionError as error:
            again = error
        if again:
            raise Broken("unsettled", again)

    def play(self) -> int:
        """Gives the command's exit status, or raises Broken."""
        try:
            source, target = self.build()
            # FUSE caches attributes by name, so a file would seem to gain its links later.
            if self.store.kind in REAL:
                afresh(self.store.root)
            return (self.join if "cat" in self.command else self.transfer)(source, target)
        finally:
            run("rm", "-rf", self.odd.truth, self.plain.truth)
