"""Roots with mounts and quota projects in them, and roots that fold case."""

import os

import pytest

from labkit import storage


def write_in_every_way(s3, directory):
    """Returns the files that this made."""
    s3("PUT", f"/lab/{directory}/put", b"text", x_amz_meta_long="x" * 2000).ok()
    s3("PUT", f"/lab/{directory}/new/copy", x_amz_copy_source=f"lab/{directory}/put").ok()
    upload = s3.begin(f"/lab/{directory}/joined")
    s3.complete(upload, {1: s3.part(upload, 1, b"text")}).ok()
    keys = s3("GET", f"/lab?prefix={directory}/").all("Key")
    assert len(keys) == 3 and {s3("GET", f"/lab/{key}").body for key in keys} == {b"text"}
    assert len(s3("HEAD", f"/lab/{directory}/new/copy").headers["x-amz-meta-long"]) == 2000
    files = [path for path in (s3.root / "lab" / directory).rglob("*") if path.is_file()]
    assert len(files) == 3
    return files


def test_objects_join_the_project_of_their_directory_which_is_never_pruned(s3):
    team = s3.root / "lab/team"
    team.mkdir()
    storage.run("xfs_io", "-r", "-c", "chproj 7", "-c", "chattr +P", team)
    for file in write_in_every_way(s3, "team"):
        assert storage.run("xfs_io", "-r", "-c", "lsproj", file) == "projid = 7\n"
        s3("DELETE", f"/{file.relative_to(s3.root)}").ok()
    assert os.listdir(team) == [] and os.listdir(s3.root / "lab/.offcopy-s3") == []
    # Only CopyObject has copied anything.
    steps = "shared", "offloaded", "streamed"
    assert sum(s3.metric(f'copied_bytes_total{{step="{step}"}}') for step in steps) == 4


def test_objects_reach_a_mount_inside_a_bucket(s3, stack):
    point = s3.root / "lab/inner"
    stack.enter_context(storage.mounted(point, "mount", "--bind", s3.root / "lab", point))
    storage.run("mount", "--make-private", point)
    (s3.root / "lab/real").mkdir()
    s3("PUT", "/lab/inner/real/a", b"text").ok()
    assert os.listdir(s3.root / "lab/real") == ["a"] and s3("GET", "/lab/real/a").body == b"text"


def test_objects_reach_a_subvolume_which_is_never_pruned(serve, mount):
    s3 = serve(mount("btrfs"))
    storage.run("btrfs", "subvolume", "create", s3.root / "lab/volume")
    for file in write_in_every_way(s3, "volume"):
        s3("DELETE", f"/{file.relative_to(s3.root)}").ok()
    assert os.listdir(s3.root / "lab/volume") == os.listdir(s3.root / "lab/.offcopy-s3") == []


@pytest.mark.parametrize(
    ("point", "code"), [("lab", "InvalidBucketState"), ("lab/inner", "BucketNotEmpty")]
)
def test_a_bucket_that_is_or_holds_a_mount_is_refused_with_nothing_removed(s3, stack, point, code):
    real, point = s3.root / ".real", s3.root / point
    (real / "empty/inside").mkdir(parents=True)
    stack.enter_context(storage.mounted(point, "mount", "--bind", real, point))
    (s3.root / "lab/.sgwtmp/multipart").mkdir(parents=True)
    (s3.root / "lab/sibling").mkdir()
    s3.begin("/lab/a")
    before = set(s3.root.rglob("*"))
    assert s3("DELETE", "/lab").code == code and set(s3.root.rglob("*")) == before


def test_where_case_is_folded_no_key_reaches_anothers_object(serve, scratch, stack):
    image, point = scratch / "ntfs.img", scratch / "ntfs"
    storage.run("truncate", "-s", "64M", image)
    storage.run("mkntfs", "-qFf", image)
    s3 = serve(
        stack.enter_context(storage.mounted(point, "lowntfs-3g", "-oignore_case", image, point))
    )
    for key in "notes", "dir/a", "ж":
        s3("PUT", f"/lab/{key}", b"kept").ok()
        other = f"/lab/{key.upper()}"
        assert (
            s3("PUT", other, b"other").code == s3("POST", f"{other}?uploads").code == "KeyConflict"
        )
        assert s3("GET", other).code == s3("DELETE", f"{other}?tagging").code == "NoSuchKey"
        s3("DELETE", other).ok()
        assert s3("GET", f"/lab/{key}").body == b"kept"
        s3("PUT", f"/lab/{key}", b"replaced").ok()
    assert s3("GET", "/lab?prefix=DIR/").all("Key") == []
    assert s3("GET", "/lab").all("Key") == ["dir/a", "notes", "ж"]


def test_where_case_is_kept_both_spellings_are_objects(s3):
    for key in "a/b", "A/b", "a/B":
        s3("PUT", f"/lab/{key}", key.encode()).ok()
    s3("DELETE", "/lab/a/b").ok()
    assert [s3("GET", f"/lab/{key}").body for key in ("A/b", "a/B")] == [b"A/b", b"a/B"]
