"""Conversions: sizes, thinness, compression, options, and names that promise a format."""

import json
import random

import pytest

from labkit.commands import offcopy, report
from labkit.nbd import GIB, KIB, MIB, dirty, refusal, striped
from labkit.storage import run

FORMATS = ["qcow2", "vmdk", "vhdx", "vpc", "vdi", "qed", "qcow", "parallels"]


def info(image, kind):
    return json.loads(run("qemu-img", "info", "--output=json", "-f", kind, image))


def assert_equal(raw, image, kind):
    run("qemu-img", "compare", "-f", "raw", "-F", kind, raw, image)
    assert info(image, kind)["virtual-size"] == raw.stat().st_size


def used(file):
    return file.stat().st_blocks * 512


@pytest.fixture
def text(scratch):
    """Compressible data and holes, with an end inside a cluster of every size."""
    words, path = random.Random(1).randbytes(300 * KIB).hex().encode(), scratch / "text"
    with path.open("wb") as file:
        for offset in 0, MIB + 4 * KIB, 9 * MIB, 12 * MIB + 1536 - len(words):
            file.seek(offset)
            file.write(words)
    return path


@pytest.mark.parametrize("kind", FORMATS)
def test_a_round_trip_is_equal_and_thin(kind, scratch):
    source = striped(scratch / "source", 256 * MIB + 1536, MIB, 150 * MIB)
    made, peer, back = scratch / "made", scratch / "peer", scratch / "back"
    report("image", f"--to-format={kind}", source, made)
    assert_equal(source, made, kind)
    run("qemu-img", "convert", "-f", "raw", "-O", kind, source, peer)
    assert made.stat().st_size <= peer.stat().st_size and used(made) <= used(peer) + MIB
    report("image", f"--from-format={kind}", made, back)
    assert_equal(source, back, "raw")
    assert used(back) <= used(source) + 64 * KIB


@pytest.mark.parametrize("kind", FORMATS)
def test_an_odd_size_is_padded_with_a_notice(kind, scratch):
    source = striped(scratch / "source", MIB + 100, 2 * MIB, 0)
    done = offcopy("image", "--json", "--verify", f"--to-format={kind}", source, scratch / "made")
    assert (done.returncode, json.loads(done.stdout)["padding"]) == (0, 412)
    assert "padded the image with 412 bytes" in done.stderr
    report("image", f"--from-format={kind}", scratch / "made", scratch / "back")
    assert (scratch / "back").read_bytes() == source.read_bytes() + bytes(412)


@pytest.mark.parametrize("kind", FORMATS)
def test_an_empty_source_gives_an_image_that_opens(kind, scratch):
    (scratch / "empty").touch()
    done = offcopy("image", "--json", f"--to-format={kind}", scratch / "empty", scratch / "made")
    assert done.returncode == 0, done.stderr
    assert info(scratch / "made", kind)["virtual-size"] == json.loads(done.stdout)["padding"]


def test_an_existing_vhdx_stays_thin(scratch):
    made = scratch / "made"
    report("image", "--to-format=vhdx", striped(scratch / "old", GIB // 4, MIB, 100 * MIB), made)
    source = striped(scratch / "new", GIB // 4, 64 * KIB, GIB)
    report("image", "--to-format=vhdx", source, made)
    assert_equal(source, made, "vhdx")
    assert made.stat().st_size <= 32 * MIB


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("qcow2", []),
        ("qcow2", ["-o", "compression_type=zstd,cluster_size=2M"]),
        ("qcow2", ["-o", "cluster_size=4K"]),
        ("qcow", []),
        ("vmdk", []),
    ],
)
@pytest.mark.parametrize("served", [False, True])
def test_a_compressed_image_is_equal_and_as_small_as_qemus(
    kind, options, served, text, scratch, nbdkit
):
    made, peer, source = scratch / "made", scratch / "peer", nbdkit("file", text).uri
    words = ["--verify", "--compress", f"--to-format={kind}", *options]
    report("image", *words, source if served else text, made)
    assert_equal(text, made, kind)
    how = {
        "qcow2": ["qcow2", "-c", *options],
        # qemu-img 7.2 fails to compress a qcow, whose clusters have 4 KiB.
        "qcow": ["qcow2", "-c", "-o", "cluster_size=4K"],
        "vmdk": ["vmdk", "-o", "subformat=streamOptimized"],
    }
    run("qemu-img", "convert", "-f", "raw", "-O", *how[kind], text, peer)
    assert made.stat().st_size <= peer.stat().st_size * 1.1
    report("image", f"--from-format={kind}", made, scratch / "back")
    assert (scratch / "back").read_bytes() == text.read_bytes()
    if kind == "qcow2":
        check = json.loads(run("qemu-img", "check", "--output=json", made))
        assert check["compressed-clusters"] > 0


def test_a_stream_optimized_vmdk_has_its_clusters_in_order(text, scratch):
    report("image", "--to-format=vmdk", "-o", "subformat=streamOptimized", text, scratch / "made")
    stream, sectors = (scratch / "made").read_bytes(), []
    at = int.from_bytes(stream[64:72], "little") * 512
    while length := int.from_bytes(stream[at + 8 : at + 12], "little"):
        sectors.append(int.from_bytes(stream[at : at + 8], "little"))
        at += -(-(12 + length) // 512) * 512
    assert len(stream) % 512 == 0 and len(sectors) > 30 and sectors == sorted(set(sectors))


def test_a_stream_optimized_vmdk_is_written_only_while_it_is_empty(text, scratch):
    made = scratch / "made"
    run("qemu-img", "create", "-f", "vmdk", "-o", "subformat=streamOptimized", made, 12584448)
    report("image", "--to-format=vmdk", text, made)
    assert_equal(text, made, "vmdk")
    before = made.read_bytes()
    for words in [], ["--update"]:
        said = refusal(*words, "--to-format=vmdk", text, made)
        assert "--replace" in said and "partly" not in said and made.read_bytes() == before


def test_options_reach_the_format(text, scratch):
    made = scratch / "made"
    report("image", "--to-format=qcow2", "-o", "cluster_size=1M", "-o", "compat=0.10", text, made)
    found = info(made, "qcow2")
    assert (found["cluster-size"], found["format-specific"]["data"]["compat"]) == (MIB, "0.10")
    assert "--replace" in refusal("--to-format=qcow2", "-o", "cluster_size=2M", text, made)
    assert "--replace" in refusal("--to-format=qcow2", "--compress", text, made)
    report("image", "--to-format=vpc", "-o", "subformat=fixed", text, scratch / "fixed")
    assert (scratch / "fixed").read_bytes()[:-512] == text.read_bytes()
    for option, complaint in ("colour=red", "colour"), ("cluster_size=3", "power of two"):
        said = refusal("--to-format=qcow2", "-o", option, text, scratch / "bad")
        assert complaint in said and ".offcopy" not in said
    assert not (scratch / "bad").exists() and list(scratch.glob(".offcopy*")) == []


def test_an_image_of_several_files_arrives_whole_and_takes_no_name_in_use(text, scratch):
    words = ["--to-format=vmdk", "-o", "subformat=monolithicFlat", text]
    report("image", *words, scratch / "a.vmdk")
    assert_equal(text, scratch / "a.vmdk", "vmdk")
    (scratch / "b-flat.vmdk").write_text("kept")
    assert "b-flat.vmdk" in refusal(*words, scratch / "b.vmdk")
    assert (scratch / "b-flat.vmdk").read_text() == "kept" and not (scratch / "b.vmdk").exists()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--compress", "qcow2, qcow or vmdk"),
        ("--compress --to-format=vhdx", "qcow2, qcow or vmdk"),
        ("--compress --to-format=qcow2 --allocated", "compressed image"),
        ("--compress --to-format=vmdk -o subformat=monolithicFlat", "streamOptimized"),
        ("-o cluster_size=1M", "--to-format"),
        ("--to-format=qcow2 -o help", "KEY=VALUE"),
        ("--to-format=qcow2 -o size=1G", "size"),
        ("--to-format=qcow2 -o backing_file=base", "backing file"),
        ("--to-format=qcow2 -o encrypt.format=luks", "encrypted"),
        ("--update --replace", "--update"),
        ("--update --zero=prezero", "erase"),
        ("--update --compress --to-format=qcow2", "new image"),
        ("--bwlimit=fast", "a rate"),
    ],
)
def test_flags_that_do_not_go_together_are_misuse(words, complaint, text, scratch):
    assert complaint in refusal(*words.split(), text, scratch / "made", status=2)
    assert not (scratch / "made").exists()


def test_a_suffix_that_names_another_format_is_refused(text, scratch):
    source = scratch / "a.qcow2"
    report("image", "--to-format=qcow2", text, source)
    for name, kind in ("out.raw", "raw"), ("out.VMDK", "vmdk"), ("out.vhd", "vpc"):
        said = refusal(source, dirty(scratch / name, 512))
        assert f"--from-format qcow2 --to-format {kind}" in said and "--from-format raw" in said
        assert (scratch / name).read_bytes() == b"\xa5" * 512
        report("image", "--from-format=raw", source, scratch / name)
        assert (scratch / name).read_bytes() == source.read_bytes()
    for name in "b.img", "b.qcow2", "b.qcow", "b", "b.raw.bak":
        report("image", source, scratch / name)
        assert (scratch / name).read_bytes() == source.read_bytes()
    assert "--to-format vmdk" in refusal("--from-format=qcow2", source, scratch / "c.vmdk")
    report("image", "--from-format=qcow2", source, scratch / "c.raw")
    assert_equal(text, scratch / "c.raw", "raw")


def test_raw_bytes_under_a_formats_suffix_get_a_warning(text, scratch):
    done = offcopy("image", text, scratch / "a.vmdk")
    assert done.returncode == 0
    assert "warning" in done.stderr and "--to-format vmdk" in done.stderr
    report("image", scratch / "a.vmdk", scratch / "b.vmdk")
    report("image", "--to-format=raw", text, scratch / "c.vmdk")
