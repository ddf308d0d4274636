"""offcopy beside GNU coreutils 9.11, on seeded scenes. SCENES=0-20000 runs a long campaign."""

import collections
import itertools
import os
import re
import shlex
from pathlib import Path

from labkit import storage
from labkit.scenes import FAR, Scene, is_far

MANUAL = Path(__file__).parents[3] / "docs/gnu.md"


def says(outcome, pattern):
    return any(re.search(pattern, line) for line in outcome.stderr)


def without_time(entry):
    return entry and entry[:2] + entry[3:4]


def keeps_what_gnu_gave_up(scene, gnu, ours):
    """Whether something that was there at first is still there only after offcopy."""
    return any(
        without_time(ours.tree.get(name)) == without_time(entry) != without_time(gnu.tree.get(name))
        for name, entry in scene.before.items()
    )


def has_slash_after_non_directory(scene):
    slashed = [word for word in scene.arguments if word.endswith(("/", "/."))]
    entries = [scene.before.get(os.path.normpath(word)) for word in slashed]
    return any(entry and not entry[0].startswith("d") for entry in entries)


def crosses_filesystems(scene):
    operands = [os.path.normpath(word) for word in scene.arguments if not word.startswith("-")]
    return len({is_far(operand + "/") for operand in operands}) > 1


def sources_overlap(scene):
    pairs = itertools.permutations(map(Path, scene.sources), 2)
    return any(one.name == other.name or one in other.parents for one, other in pairs)


def differ_only_in(gnu, ours, letters):
    """Whether all that differs is the mode, owner or time of entries of these types."""
    pairs = [(entry, ours.tree.get(name)) for name, entry in gnu.tree.items()]
    return gnu.tree.keys() == ours.tree.keys() and all(
        a == b or a[0][0] == b[0][0] in letters and a[3:] == b[3:] for a, b in pairs
    )


def listed_difference(scene, gnu, ours):
    """The name in the manual's list of the difference between these outcomes, if it has one."""
    both_fail, same_tree = gnu.status == ours.status == 1, gnu.tree == ours.tree
    move_fails, parents = scene.tool == "mv" and both_fail, "--parents" in scene.flags
    strips = scene.tool == "mv" and "--strip-trailing-slashes" in scene.flags
    rules = {
        "A directory into itself": both_fail and says(ours, "into itself|subdirectory of itself"),
        "A failed exchange": both_fail and same_tree and says(gnu, "cannot exchange"),
        "A slash after a non-directory": has_slash_after_non_directory(scene)
        and (ours.status == 1 and same_tree or strips),
        "A failed move": move_fails
        and (
            keeps_what_gnu_gave_up(scene, gnu, ours)
            or (same_tree or says(gnu, "refusing to remove '.'"))
            and crosses_filesystems(scene)
        ),
        "Sources that overlap": sources_overlap(scene)
        and (both_fail or says(gnu, "(will not|cannot) create hard link")),
        "`--parents`": parents
        and (
            both_fail
            and differ_only_in(gnu, ours, "d")
            or says(gnu, r"regular file .*: File exists|preserve times for .*/\.+['\"]")
        ),
        "A failed overwrite": both_fail
        and says(ours, "failed to clone")
        and differ_only_in(gnu, ours, "-"),
    }
    return next((name for name, applies in rules.items() if applies), None)


def explain(scene, gnu, ours):
    command = shlex.join([scene.tool, *scene.arguments])
    lines = [f"scene {scene.seed}, user {scene.user}, {scene.variables}: {command}"]
    operands = {os.path.normpath(word) for word in scene.arguments}
    lines += [f"  given: {name} {at}" for name, at in scene.before.items() if name in operands]
    for who, own, other in (("GNU", gnu, ours), ("ours", ours, gnu)):
        only = [line for line in own.stdout + own.stderr if line not in other.stdout + other.stderr]
        only += [f"{name} {at}" for name, at in own.tree.items() if other.tree.get(name) != at]
        lines += [f"  {who}, status {own.status}: {line}" for line in only[:3] or ["-"]]
    return "\n".join(lines)


def test_scenes_differ_only_as_the_manual_lists(mount, stack, gnu, links):
    root = mount("tmpfs")
    stack.enter_context(storage.filesystem(root / FAR, "tmpfs"))
    seeds = range(*map(int, os.environ.get("SCENES", "0-1000").split("-")))
    counts, unlisted = collections.Counter(), []
    for scene in map(Scene, seeds):
        theirs, ours = scene.play(root, gnu), scene.play(root, links)
        verdict = "alike" if theirs == ours else listed_difference(scene, theirs, ours)
        counts[verdict] += 1
        if verdict is None:
            unlisted.append(explain(scene, theirs, ours))
    print(counts)
    assert not unlisted, "\n".join(unlisted)
    assert counts["alike"] > 0.95 * len(seeds)
    assert all(f"| {name} |" in MANUAL.read_text() for name in counts if name != "alike")
