"""The module inside another program: callbacks, threads, signals and `fork`."""

import concurrent.futures
import errno
import io
import multiprocessing
import os
import pickle
import random
import resource
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import offcopy
import pytest
from tqdm import tqdm

from labkit import trees
from labkit.commands import differences
from labkit.storage import run


@pytest.fixture
def source(mount):
    tree = mount("tmpfs") / "tree"
    trees.source_tree(tree, random.Random(1), folders=40)
    return tree


def size_of(tree):
    return sum(path.stat().st_size for path in tree.rglob("*.bin"))


@pytest.mark.parametrize("function", [offcopy.copy2, lambda a, b: shutil.copy2(a, b)])
def test_progress_adds_up_on_the_calling_thread(source, function):
    seen, copy = [], source.with_name("copy")

    def note(progress):
        seen.append((threading.get_ident(), progress))

    offcopy.copytree(source, copy, copy_function=function, progress=note, jobs=8)
    assert {thread for thread, _ in seen} == {threading.get_ident()}
    assert seen[-1][1].files == len(list(source.rglob("*.bin")))
    assert differences(source, copy) == []


def test_a_tqdm_bar_counts_bytes_for_a_copy_and_entries_for_a_removal(source, mount):
    copy = mount("lagfs", mount("tmpfs")) / "copy"
    with tqdm(file=io.StringIO()) as bar:
        offcopy.copytree(source, copy, progress=bar.update, jobs=4)
    assert bar.n == size_of(source)
    with tqdm(file=io.StringIO()) as bar:
        offcopy.rmtree(copy, progress=bar.update)
    assert bar.n == 1 + len(list(source.rglob("*")))


@pytest.mark.parametrize("callback", ["progress", "ignore"])
def test_an_exception_in_a_callback_stops_the_job_and_reaches_the_caller(source, mount, callback):
    backing, calls = mount("tmpfs"), []
    view = mount("lagfs", backing, 20_000)

    def fail(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise ZeroDivisionError
        return []

    with pytest.raises(ZeroDivisionError):
        offcopy.copytree(source, view / "copy", jobs=4, **{callback: fail})
    assert len(calls) == 2 and size_of(backing) < size_of(source)


def test_other_threads_run_during_a_job_and_ctrl_c_ends_it(source, mount, stack):
    backing = mount("tmpfs")
    view = mount("lagfs", backing, 20_000)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    stack.callback(signal.signal, signal.SIGINT, before)

    def interrupt_once_it_has_begun():
        while not list(backing.rglob("*.bin")):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt_once_it_has_begun, daemon=True).start()
        offcopy.copytree(source, view / "copy", jobs=2)
    assert size_of(backing) < size_of(source)


def test_jobs_run_in_many_threads_and_in_children_forked_meanwhile(source):
    copies = [source.with_name(f"copy{number}") for number in range(12)]
    fork = multiprocessing.get_context("fork")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(offcopy.copytree, source, copy, jobs=4) for copy in copies[:8]]
        children = [fork.Process(target=offcopy.copytree, args=(source, c)) for c in copies[8:]]
        for child in children:
            child.start()
    for child in children:
        child.join()
    assert [future.result() for future in futures] == copies[:8]
    assert [line for copy in copies for line in differences(source, copy)] == []


def test_the_process_is_left_as_it_was(source, mount):
    def state():
        status = Path("/proc/self/status").read_text().splitlines()
        lines = [line for line in status if line.startswith(("Umask", "SigBlk", "SigIgn", "Cap"))]
        caught = int(next(line for line in status if line.startswith("SigCgt")).split()[1], 16)
        # glibc takes two real-time signals when a first thread starts.
        handlers = caught & 0x7FFF_FFFF
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        return lines, handlers, limit, os.getcwd(), os.listdir("/proc/self/fd")

    view = mount("lagfs", mount("tmpfs"))
    before = state()
    offcopy.rmtree(offcopy.move(offcopy.copytree(source, source.with_name("copy")), view))
    assert state() == before


def test_names_need_not_be_utf_8(scratch):
    top, seen = os.fsencode(scratch) + b"/\xff", []
    os.makedirs(top + b"/\x80")
    offcopy.copytree(top, top + b"2", ignore=lambda directory, names: seen.extend(names) or [])
    offcopy.copytree(Path(os.fsdecode(top)), os.fsdecode(top + b"3"))
    assert seen == [b"\x80"] and os.listdir(top + b"2") == os.listdir(top + b"3") == [b"\x80"]
    with pytest.raises(FileNotFoundError) as caught:
        offcopy.copyfile(top + b"/\xfe", top + b"/copy")
    assert caught.value.filename == top + b"/\xfe"


def test_bad_arguments_are_named_and_change_nothing(source):
    copy = source.with_name("copy")
    for options, error in [({"jobs": 0}, ValueError), ({"progress": 1}, TypeError)]:
        with pytest.raises(error, match=next(iter(options))):
            offcopy.copytree(source, copy, **options)
    with pytest.raises(TypeError, match="exclude takes a list"):
        offcopy.sync(source, copy, exclude="*.bin")
    with pytest.raises(ValueError, match="null"):
        offcopy.rmtree(f"{source}\0")
    with pytest.raises(OSError, match="ends in '.'"):
        offcopy.rmtree(f"{source}/.")
    assert not copy.exists() and size_of(source) > 0


@pytest.mark.parametrize("mounts", ["always", "4", -1, 65, 1.0, True, None])
def test_mounts_takes_only_auto_never_or_a_small_number(source, mounts):
    copy = source.with_name("copy")
    for name in ("copyfile", "copy", "copy2", "copytree", "move", "sync"):
        with pytest.raises(ValueError, match="mounts must be"):
            getattr(offcopy, name)(source, copy, mounts=mounts)
    with pytest.raises(ValueError, match="mounts must be"):
        offcopy.rmtree(source, mounts=mounts)
    assert not copy.exists() and size_of(source) > 0


@pytest.mark.parametrize("mounts", ["auto", "never", 0, 64])
def test_a_local_disk_gets_no_extra_mounts(source, mounts):
    copy = offcopy.copytree(source, source.with_name("copy"), mounts=mounts)
    report = offcopy.sync(source, copy, mounts=mounts)
    assert (report.created, report.mounts, report.notices) == (0, 0, ())
    offcopy.rmtree(copy, mounts=mounts)
    assert not copy.exists()


def test_a_notice_is_in_the_report_of_a_sync_and_otherwise_a_warning(mount, recwarn):
    source, target = mount("tmpfs"), mount("ext4", "64M")
    (source / "f").write_text("text")
    run("chattr", "+a", target)
    found = offcopy.probe(source, target)
    assert (found.atomic.works, found.hard_links.works, found.case.works) == (False, True, None)
    (notice,) = offcopy.sync(source / "f", target / "synced").notices
    assert (notice.kind, notice.path, len(recwarn)) == ("atomic", str(target / "synced"), 0)
    offcopy.move(source / "f", target / "moved")
    (warning,) = recwarn
    assert (warning.category, warning.filename) == (offcopy.StorageWarning, __file__)
    assert notice.message in str(warning.message)
    assert (target / "moved").read_text() == "text"


def test_a_handler_can_mend_an_entry_and_retry(mount):
    top = mount("ext4")
    (top / "tree/sub").mkdir(parents=True)
    (top / "tree/sub/locked").touch()
    run("chattr", "+i", top / "tree/sub/locked")

    def unlock(function, path, error):
        assert isinstance(error, PermissionError)
        run("chattr", "-i", path)
        function(path)

    offcopy.rmtree(top / "tree", onexc=unlock)
    assert not (top / "tree").exists()


def test_reports_load_on_first_use_and_every_name_can_be_inspected():
    script = """if True:
        import sys, typing, offcopy
        assert "dataclasses" not in sys.modules
        assert "progress" in typing.get_type_hints(offcopy.copytree)
        assert all(name in dir(offcopy) and hasattr(offcopy, name) for name in offcopy.__all__)
        print(offcopy.Progress.__name__, offcopy.sync.__name__)
    """
    assert run(sys.executable, "-c", script).split() == ["Progress", "sync"]


def test_a_migration_returns_typed_reports(source, mount):
    copy = mount("xfs") / "copy"
    assert offcopy.probe(source, copy).reflink.works is False
    assert offcopy.probe(copy.parent).reflink.works is True
    synced = offcopy.sync(source, copy, exclude=["f00001.bin"])
    assert synced.created == synced.files + synced.directories
    assert synced.bytes.total == size_of(copy)
    compared = offcopy.compare(source, copy, metadata=True)
    found = {(Path(each.path).name, each.aspect) for each in compared.differences}
    assert not compared and found == {("f00001.bin", "missing")}
    (copy / "extra").touch()
    assert offcopy.sync(source, copy, delete=True).deleted == 1
    assert offcopy.compare(source, copy, metadata=True).equal

    parts = sorted(copy.rglob("*.bin"))[:3]
    whole = b"".join(part.read_bytes() for part in parts)
    assert offcopy.concat(parts, copy / "whole", consume=True).bytes.total == len(whole)
    assert (copy / "whole").read_bytes() == whole and not parts[0].exists()


def test_a_migration_raises_what_failed(source, mount):
    with pytest.raises(FileNotFoundError):
        offcopy.sync(source / "missing", source.with_name("copy"))
    with pytest.raises(offcopy.IncompleteError, match="No space left") as caught:
        offcopy.sync(source, mount("tmpfs", "1M") / "copy")
    assert pickle.loads(pickle.dumps(caught.value)).report.files > 0


def test_sync_takes_an_operand_on_another_host(source, scratch):
    """A shell takes ssh's place."""
    far = {"rsh": """sh -c 'exec sh -c "$1"'""", "remote_path": os.environ["OFFCOPY"]}
    there, back = scratch / "there", scratch / "back"
    assert offcopy.sync(source, f"nas:{there}", bwlimit=1 << 30, jobs=4, **far).created > 1
    offcopy.sync(f"nas:{there}", back, exclude=["missing"], only=["."], **far)
    assert offcopy.compare(source, back, metadata=True)
    with pytest.raises(FileNotFoundError):
        offcopy.sync(f"nas:{scratch}/missing", back, **far)


def test_other_uses_of_another_host_are_refused_and_a_doubtful_name_warns(scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    os.mkdir("tree")
    for call in (offcopy.compare, offcopy.probe):
        for operands in (("tree", "me@nas:copy"), ("nas:/tree", "tree")):
            with pytest.raises(OSError, match="names another host") as caught:
                call(*operands)
            assert caught.value.errno == errno.EREMOTE and ":" in caught.value.filename
    with pytest.warns(UserWarning, match=r"\./nas:copy.*nas:~/copy") as warned:
        offcopy.sync("tree", "nas:copy")
    assert warned[0].filename == __file__
    offcopy.sync("tree", "./me@nas:copy")
    assert sorted(os.listdir()) == ["me@nas:copy", "nas:copy", "tree"]
