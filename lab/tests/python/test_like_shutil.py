"""The module beside `shutil`. SCENES=0-20000 runs a long campaign."""

import collections
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import offcopy
import pytest

from labkit import storage
from labkit.scenes import FAR, Scene, is_far, snapshot

MANUAL = Path(__file__).parents[3] / "docs/python.md"


def choose_call(scene, rng):
    name = rng.choice(["copyfile", "copy", "copy2", "copytree", "copytree", "move", "rmtree"])
    directories = [directory.rstrip("/") for directory in scene.folders[2:]]
    anything = [node.path for node in scene.nodes]
    source = rng.choice(
        directories if "tree" in name and directories and rng.random() < 0.8 else anything
    )
    fresh = rng.choice(scene.folders) + rng.choice(["new", "new", "no/new"])
    paths = [source if rng.random() < 0.95 else "missing"]
    paths += [] if name == "rmtree" else [rng.choice([fresh, rng.choice(anything)])]
    flags = {
        "copytree": ["symlinks", "dirs_exist_ok", "ignore", "copy_function"],
        "rmtree": ["ignore_errors", "onerror"],
        "move": [],
    }.get(name, ["follow_symlinks"])
    kind = rng.choice([str, Path] if name in ("copytree", "move") else [str, Path, os.fsencode])
    return name, list(map(kind, paths)), {flag: rng.random() < 0.5 for flag in flags}


def play(module, scene, root, name, paths, flags):
    """The outcome and the tree after a call, which a child makes as the scene's user."""
    scene.build(root)
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.umask(scene.umask)
            os.setgroups([])
            os.setgid(scene.user)
            os.setuid(scene.user)
            os.write(writer, json.dumps(call(module, name, paths, flags)).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        outcome = json.load(pipe)
    os.waitpid(child, 0)
    return outcome, snapshot(root)


def call(module, name, paths, flags):
    handled = []
    callables = {
        "ignore": (None, shutil.ignore_patterns("a*", "c")),
        "copy_function": (module.copy2, module.copy),
        "onerror": (None, lambda function, path, info: handled.append(f"{path} {info[0]}")),
    }
    options = {key: callables[key][on] if key in callables else on for key, on in flags.items()}
    try:
        return ["returned", repr(getattr(module, name)(*paths, **options)), sorted(handled)]
    except Exception as error:
        return [type(error).__name__, getattr(error, "errno", None)]


def listed_difference(scene, name, paths, flags, theirs, ours):
    """The name in the manual's list of the difference between two outcomes, if it has one."""
    names = list(map(os.fsdecode, paths))
    real = [os.path.relpath(os.path.realpath(path)) + "/" for path in names]
    crosses = len(set(map(is_far, real + names))) > 1
    has_locked_directory = any(node.kind == "folder" and node.mode < 0o755 for node in scene.nodes)
    rules = {
        "`move` between filesystems": name == "move" and crosses,
        "`copytree` into its source": name == "copytree"
        and real[1].startswith(real[0])
        and ours[0][0] != "RecursionError"
        and (theirs[0][0] == "RecursionError" or ours[1].keys() <= theirs[1].keys()),
        "`copytree` and links": name == "copytree"
        and theirs[0] == ours[0] == ["Error", None]
        and max(path.count("/") for path in theirs[1]) >= 20,
        "`rmtree` and failures": name == "rmtree"
        and has_locked_directory
        and ours[1].keys() < theirs[1].keys(),
    }
    return next((rule for rule, applies in rules.items() if applies), None)


def test_calls_differ_only_as_the_manual_lists(mount, stack, monkeypatch):
    root = mount("tmpfs")
    stack.enter_context(storage.filesystem(root / FAR, "tmpfs"))
    monkeypatch.chdir(root)
    seeds = range(*map(int, os.environ.get("SCENES", "0-600").split("-")))
    counts, unlisted = collections.Counter(), []
    for scene in map(Scene, seeds):
        chosen = choose_call(scene, random.Random(scene.seed))
        both = [play(module, scene, root, *chosen) for module in (shutil, offcopy)]
        verdict = "alike"
        if both[0] != both[1]:
            scene.build(root)
            verdict = listed_difference(scene, *chosen, *both)
        counts[verdict] += 1
        if verdict is None:
            unlisted.append(f"scene {scene.seed}, user {scene.user}: {chosen}")
            for (outcome, tree), (_, other) in (both, both[::-1]):
                unlisted.append(
                    f"  {outcome} {sorted(tree.items() - other.items(), key=str)[:2]}"[:300]
                )
    print(counts)
    assert not unlisted, "\n".join(unlisted)
    assert counts["alike"] > 0.9 * len(seeds)
    assert all(f"| {name} |" in MANUAL.read_text() for name in counts if name != "alike")


@pytest.mark.parametrize(("name", "operand"), [("copy2", "tree/plain"), ("copytree", "tree")])
def test_an_acl_that_the_destination_passes_on_stays(mount, name, operand):
    top, seen = mount("tmpfs"), []
    (top / "tree/sub").mkdir(parents=True)
    for file in ("plain", "listed", "sub/plain"):
        (top / "tree" / file).write_text("data")
    storage.run("setfacl", "-m", "u:1234:r", top / "tree/listed")
    for module in (shutil, offcopy):
        shared = top / module.__name__
        shared.mkdir()
        storage.run("setfacl", "-dm", "g:4321:rwx", shared)
        getattr(module, name)(top / operand, shared / "copy")
        acls = storage.run("getfacl", "-np", *sorted(shared.rglob("*")))
        seen.append(acls.replace(str(shared), ""))
    assert "group:4321:rwx" in seen[0]
    assert seen[1] == seen[0]


CPYTHON = """
import json, shutil, types, unittest, offcopy
from test import test_shutil
ours = {name: getattr(offcopy, name) for name in "copyfile copy copy2 copytree move rmtree".split()}
test_shutil.shutil = types.SimpleNamespace(**{**vars(shutil), **ours})
load = unittest.defaultTestLoader.loadTestsFromTestCase
cases = [getattr(test_shutil, "Test" + name) for name in ("RmTree", "CopyTree", "Copy", "Move")]
result = unittest.TextTestRunner().run(unittest.TestSuite(map(load, cases)))
failed = [case.id().split(".")[-1] for case, _ in result.errors + result.failures]
print(json.dumps({"ran": result.testsRun - len(result.skipped), "failed": failed}))
"""


def test_the_cases_of_cpython_that_fail_are_those_that_the_manual_lists(scratch):
    done = subprocess.run([sys.executable, "-c", CPYTHON], cwd=scratch, stdout=subprocess.PIPE)
    result = json.loads(done.stdout)
    print(result)
    assert result["ran"] > 60
    assert [name for name in result["failed"] if f"`{name}`" not in MANUAL.read_text()] == []
