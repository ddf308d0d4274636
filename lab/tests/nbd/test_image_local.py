"""Files, block devices and the formats that go through qemu."""

import fcntl
import json
import os
import subprocess
from pathlib import Path

import pytest

from labkit.commands import offcopy, report
from labkit.nbd import KIB, MIB, dirty, refusal, starts_with, striped
from labkit.storage import mounted, power_cut, run


def convert(source, target, kind="qcow2", *options):
    run("qemu-img", "convert", "-f", "raw", "-O", kind, *options, source, target)
    return target


def test_file_to_file_shares_blocks_and_replaces_what_was_there(mount):
    xfs = mount("xfs")
    source = striped(xfs / "source", 16 * MIB, MIB, MIB)
    outcome = report("image", "--verify", source, dirty(xfs / "copy", 20 * MIB))
    assert (outcome["plan"], outcome["bytes"]["streamed"]) == ("engine", 0)
    assert outcome["bytes"]["shared"] >= 8 * MIB
    assert (xfs / "copy").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("kind", ["xfs", "ext4"])
def test_a_finished_copy_survives_a_power_cut(kind, image, mount, nbdkit):
    store = mount(kind)
    uri = nbdkit("file", image).uri
    for name, arguments in {"a": [image], "b": [uri], "c": ["--to-format=qcow2", image]}.items():
        report("image", *arguments, store / name)
        power_cut(store)
        run("qemu-img", "compare", image, store / name)


def test_ext4_survives_raw_to_qcow2_to_nbd_to_a_loop_device(scratch, qemu_nbd, serve, loop, stack):
    raw, qcow2 = scratch / "raw", scratch / "image.qcow2"
    run("mkfs.ext4", "-q", "-d", Path(__file__).parents[2], raw, "96M")
    report("image", "--to-format=qcow2", raw, qcow2)
    run("qemu-img", "check", "-f", "qcow2", qcow2)
    assert qcow2.stat().st_size < 48 * MIB
    export = serve(dirty(scratch / "export", 96 * MIB))
    report("image", "--from-format=qcow2", qcow2, export.uri)
    for uri in export.uri, qemu_nbd("-f", "qcow2", qcow2).uri:
        device = loop(dirty(scratch / f"device{len(os.listdir(scratch))}", 96 * MIB))
        report("image", "--verify", uri, device)
        run("cmp", raw, device)
    run("e2fsck", "-fn", device)
    point = stack.enter_context(mounted(scratch / "m", "mount", "-r", device, scratch / "m"))
    assert (point / "tests/nbd/test_image_local.py").read_text() == Path(__file__).read_text()


@pytest.mark.parametrize("sector", [512, 4096])
def test_a_device_keeps_its_bytes_past_an_odd_end(sector, scratch, target, loop):
    source = striped(scratch / "source", 16 * MIB + 77, 20 * KIB, 12 * KIB)
    device = loop(target, f"--sector-size={sector}")
    report("image", source, device)
    assert target.read_bytes() == source.read_bytes().ljust(17 * MIB, b"\xa5")
    report("image", device, scratch / "back")
    assert (scratch / "back").read_bytes() == target.read_bytes()
    assert (scratch / "back").stat().st_blocks * 512 < 13 * MIB
    assert "too small" in refusal(dirty(scratch / "large", 18 * MIB), device)
    assert starts_with(target, source)


def test_a_mounted_device_is_refused(image, scratch, target, loop, stack):
    run("mkfs.ext4", "-q", "-F", target)
    device = loop(target)
    point = stack.enter_context(mounted(scratch / "m", "mount", device, scratch / "m"))
    (point / "file").write_text("kept")
    for arguments in [image, device], ["--to-format=qcow2", image, device], [device, scratch / "c"]:
        assert "mounted" in refusal(*arguments)
    assert f"through {device}" in refusal(image, target)
    with open(device, "r+b") as output:
        done = subprocess.run(
            ["offcopy", "image", image, "-"], stdout=output, stderr=subprocess.PIPE
        )
    assert b"mounted" in done.stderr
    assert "mounted" in offcopy("serve", "nbd", device, "--socket", scratch / "s").stderr
    assert (point / "file").read_text() == "kept"


@pytest.mark.parametrize("kind", ["qcow2", "vmdk", "vdi", "vhdx", "qed", "parallels"])
def test_a_format_is_made_and_read_but_never_guessed(kind, image, scratch, target, nbdkit, loop):
    made = scratch / f"nbd:a,b=c'.{kind}"
    report("image", "--verify", f"--to-format={kind}", image, made)
    run("qemu-img", "compare", "-f", "raw", "-F", kind, image, made)
    assert list(scratch.glob(".offcopy*")) == []
    uri, device = nbdkit("file", target).uri, loop(dirty(scratch / "device", 64 * MIB))
    for arguments in [made, uri], [made, device], ["--to-format=qcow2", made, scratch / "new"]:
        assert f"--from-format {kind}" in refusal(*arguments)
    with subprocess.Popen(["cat", made], stdout=subprocess.PIPE) as cat:
        assert f"--from-format {kind}" in refusal("-", uri, stdin=cat.stdout)
    assert target.read_bytes() == b"\xa5" * (17 * MIB)
    report("image", f"--from-format={kind}", made, uri)
    assert starts_with(target, image)
    report("image", "--from-format=raw", made, device)
    assert starts_with(scratch / "device", made)


def test_an_existing_qcow2_is_written_into_and_keeps_its_size(image, scratch, target):
    qcow2 = convert(target, scratch / "qcow2", "qcow2", "-o", "cluster_size=2M")
    report("image", "--to-format=qcow2", convert(image, scratch / "z", "raw"), qcow2)
    report("image", "--from-format=qcow2", qcow2, scratch / "back")
    assert (scratch / "back").read_bytes() == image.read_bytes().ljust(17 * MIB, b"\xa5")


def test_an_empty_file_makes_way_for_a_new_image(image, scratch):
    (scratch / "new").touch(0o600)
    report("image", "--to-format=qcow2", image, scratch / "new")
    run("qemu-img", "compare", "-f", "raw", "-F", "qcow2", image, scratch / "new")
    assert (scratch / "new").stat().st_mode & 0o777 == 0o600


def test_a_format_can_lie_on_a_server(image, scratch, nbdkit):
    uri = nbdkit("file", convert(image, scratch / "qcow2", "qcow2", "-c")).uri
    report("image", "--from-format=qcow2", uri, scratch / "copy")
    assert (scratch / "copy").read_bytes() == image.read_bytes()


def test_other_files_are_opened_only_when_allowed(image, scratch):
    run("qemu-img", "create", "-f", "qcow2", "-b", "image", "-F", "raw", scratch / "overlay")
    convert(image, scratch / "external", "qcow2", "-o", f"data_file={scratch / 'data'}")
    convert(image, scratch / "flat.vmdk", "vmdk", "-o", "subformat=monolithicFlat")
    for name, kind in ("overlay", "qcow2"), ("external", "qcow2"), ("flat.vmdk", "vmdk"):
        arguments = [f"--from-format={kind}", scratch / name, scratch / f"{name}.raw"]
        assert "--allow-backing" in refusal(*arguments) and not arguments[2].exists()
        report("image", "--allow-backing", *arguments)
        assert starts_with(arguments[2], image)
    assert "--allow-backing" in refusal("--to-format=qcow2", image, scratch / "overlay")


def test_a_wrong_format_and_a_failed_conversion_leave_nothing(image, scratch, nbdkit):
    assert "not in qcow2 format" in refusal("--from-format=qcow2", image, scratch / "copy")
    (scratch / "map").write_text("0 +\n0 0x100000 +\n")
    failing = nbdkit("--filter=ddrescue", "file", image, f"ddrescue-mapfile={scratch / 'map'}")
    assert "cannot read" in refusal("--to-format=qcow2", failing.uri, scratch / "copy")
    assert "cannot read" in refusal(failing.uri, scratch / "copy")
    missing = {"env": {"PATH": str(scratch)}}
    assert "needs qemu-img" in refusal("--to-format=qcow2", image, scratch / "copy", **missing)
    assert not (scratch / "copy").exists() and list(scratch.glob(".offcopy*")) == []


@pytest.mark.parametrize("kind", ["raw", "qcow2"])
def test_an_image_that_qemu_has_open_is_refused(kind, image, scratch, qemu_nbd):
    held = convert(image, scratch / "held", kind)
    uri, before = qemu_nbd("-f", kind, held).uri, held.read_bytes()
    run("nbdinfo", "--size", uri)
    assert "locked" in refusal(f"--from-format={kind}", held, scratch / "copy")
    assert "locked" in refusal(f"--to-format={kind}", image, held)
    assert "locked" in refusal(image, held)
    assert "locked" in offcopy("serve", "nbd", held, "--socket", scratch / "s").stderr
    assert held.read_bytes() == before


def test_a_whole_file_lock_counts_too(image, scratch):
    with image.open("r+b") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        assert "locked" in refusal(image, scratch / "copy")


def test_a_copy_onto_itself_is_refused(image, scratch, serve):
    before = image.read_bytes()
    (scratch / "link").symlink_to(image)
    assert "same file" in refusal(image, scratch / "link")
    uri = serve(image).uri
    assert "same file" in refusal(uri, uri) and "locked" in refusal(uri, image)
    assert image.read_bytes() == before


def test_a_private_image_stays_private(image, scratch):
    image.chmod(0o600)
    for kind in "raw", "qcow2":
        report("image", f"--to-format={kind}", image, scratch / kind)
        assert (scratch / kind).stat().st_mode & 0o777 == 0o600


def test_a_full_disk_is_a_failure_in_the_report(image, mount, nbdkit):
    done = offcopy("image", "--json", nbdkit("file", image).uri, mount("tmpfs", "1M") / "copy")
    assert (done.returncode, json.loads(done.stdout)["errors"][0]["errno"]) == (1, "ENOSPC")


def test_misuse_is_explained(image):
    assert "socket=PATH" in refusal(image, "nbd+unix:///x", status=2)
    assert "looks like" in refusal(image, "nbd:localhost:10809", status=2)
    assert "pipe" in refusal("--verify", image, "-", status=2)
    assert "standard output" in refusal("--json", image, "-", status=2)
    assert "nbds" in refusal("--tls-certificates=.", image, "nbd+unix://?socket=s", status=2)
    assert offcopy("serve", "nbd", image).returncode == 2
