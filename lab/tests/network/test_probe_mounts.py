"""`probe` says whether a job could use extra mounts, and why not."""

import json

import pytest

from labkit.clients import WITHOUT_THE_RIGHT_TO_MOUNT


@pytest.mark.parametrize(
    ("before", "place", "row", "answer", "words"),
    [
        ("", "nfs", "extra_mounts", "yes", ""),
        ("", "nfs3", "extra_mounts", "yes", ""),
        (WITHOUT_THE_RIGHT_TO_MOUNT, "nfs", "extra_mounts", "no", "may not mount"),
        ("", "nfs", "owners", "yes", ""),
        ("", "nfs-squashed", "owners", "no", "give files away"),
        ("", "nfs-read-only", "times", "unknown", "Read-only"),
    ],
)
def test_on_nfs(booted, before, place, row, answer, words):
    found = json.loads(booted.run(f"{before} /run/offcopy probe --json /run /mnt/{place}"))[row]
    assert found["answer"] == answer and words in (found["cause"] or ""), found
