"""A program that was written against the first release."""

import os
from pathlib import Path

import offcopy

os.mkdir("from")
for name in ("a", "b.tmp", "c"):
    Path("from", name).write_text(name)
offcopy.copytree("from", "copy", jobs=2)
print(offcopy.concat(["from/a", "from/c"], "copy/joined").files)
print([(it.path, it.aspect) for it in offcopy.compare("from", "copy").differences])
synced = offcopy.sync("from", "copy", delete=True, max_delete=5, exclude=["*.tmp"], bwlimit=10**6)
print(synced.created, synced.replaced, synced.deleted, synced.bytes)
print(
    offcopy.sync("from", "some", only=["a"], max_delete=0, checksum=True).files, os.listdir("some")
)
print(offcopy.probe("from").holes.works)
offcopy.move("copy", "moved")
offcopy.rmtree("moved")
for wrong in (
    {"src": "missing"},
    {"src": "from", "exclude": ["["]},
    {"src": "from", "only": [".."]},
):
    try:
        offcopy.sync(dst="copy", **wrong)
    except (OSError, ValueError) as error:
        print(type(error).__name__)
