"""Requests for each small file on NFS 4.2, as the server counts them.

The jobs lack the right to mount, since whether extra mounts are made depends on timing.
"""

import pytest

from labkit.clients import FILES, TOTAL, WITHOUT_THE_RIGHT_TO_MOUNT, per_file


@pytest.mark.parametrize(
    ("command", "shape", "limit"),
    [
        ("cp -r", "flat", 3.3),
        ("rm -r", "flat", 1.3),
        ("cp -r", "tree", 3.5),
        ("cp -a", "tree", 4.7),
        ("sync", "tree", 6.7),
    ],
)
def test_requests_a_file(on, command, shape, limit):
    client, here = on("nfs4.2")
    removes = command.startswith("rm")
    if removes:
        here.guest.run(f"cp -a /run/{shape} {here / 'tree'}")
        client.forget()
    operands = "tree" if removes else f"/run/{shape} tree"
    with client.counting() as requests:
        here.run(f"{WITHOUT_THE_RIGHT_TO_MOUNT} /run/offcopy {command} {operands}")
    tree = here / "tree"
    here.guest.run(f"[[ ! -e {tree} ]]" if removes else f"diff -r /run/{shape} {tree}")
    assert 1 <= requests[TOTAL] / FILES <= limit, per_file(requests)
