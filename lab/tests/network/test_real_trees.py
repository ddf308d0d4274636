"""Trees that we did not make go to each of the kernel's clients and back."""

import os
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pytest

from labkit.storage import run

SLOW = pytest.mark.campaign
# Samba folds case, and without POSIX extensions keeps no owners or modes, and times to 100 ns.
SMB = "smb"


def one_directory(top):
    """The first 5,000 small files of /usr, side by side."""
    top.mkdir()
    found = run("find", "/usr", "-xdev", "-type", "f", "-links", "1", "-size", "-16k", "-print0")
    for number, path in enumerate(found.split("\0")[:5000]):
        shutil.copy2(path, top / f"{number}{Path(path).suffix}")
    assert len(os.listdir(top)) == 5000


def headers(*names):
    def copy(top):
        top.mkdir()
        run("cp", "-a", *(f"/usr/include/{name}" for name in names), top)

    return copy


def archived(path, client):
    """Each entry of an archive, with as much as the client keeps."""
    entries = {}
    with tarfile.open(path) as archive:
        for entry in archive:
            data = archive.extractfile(entry).read() if entry.isfile() else None
            seconds, _, fraction = entry.pax_headers.get("mtime", f"{entry.mtime}").partition(".")
            if client == SMB:
                kept = () if entry.issym() else (seconds, fraction.ljust(9, "0")[:7])
            else:
                kept = (seconds, fraction, entry.mode, entry.uid, entry.gid)
            entries[entry.name] = (entry.type, entry.linkname, data, *kept)
    return entries


@pytest.mark.parametrize(
    "make",
    [
        # Some names in the first differ only in case.
        pytest.param(headers("linux/netfilter_ipv4", "linux/netfilter_ipv6", "netinet"), id="few"),
        pytest.param(headers("."), id="include", marks=SLOW),
        pytest.param(one_directory, id="5000", marks=SLOW),
    ],
)
@pytest.mark.parametrize("name", ["nfs4.2", "nfs3", "cephfs", SMB])
def test_there_and_back(on, share, scratch, name, make):
    (client, here), local = on(name), f"/srv/ext4/{share.outside.name}"
    make(scratch / "tree")
    run("tar", "-C", scratch / "tree", "--format=posix", "-cf", share / "sent.tar", ".")
    here.guest.run(
        f"mkdir -p {local}/tree; tar -C {local}/tree -b 2048 -xf {share.inside}/sent.tar"
    )
    there = here.attempt(f"/run/offcopy cp -a {local}/tree copy")
    client.forget()
    here.run(f"""
        /run/offcopy cp -a copy {local}/back
        tar -C {local}/back --format=posix -b 2048 -cf {share.inside}/back.tar .
        /run/offcopy rm -r copy {local}
    """)
    sent, back = (archived(share / archive, name) for archive in ("sent.tar", "back.tar"))
    spellings = Counter(map(str.lower, sent))
    folded = {path for path, count in spellings.items() if count > 1 and name == SMB}
    # Of names that fold together one arrives, whole, and each other is an error.
    refused = {path for path in sent.keys() - back.keys() if path.lower() in folded}
    assert len(refused) == sum(spellings[path] - 1 for path in folded)
    assert (there.returncode, len(there.stderr.splitlines())) == (bool(refused), len(refused)), (
        there
    )
    assert back.keys() == sent.keys() - refused
    assert [path for path in back if back[path] != sent[path]] == []
