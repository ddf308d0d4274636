"""Small files and one large file on the kernel's NFS, CephFS and SMB clients, beside the best peer.

`flat` has 300 files of 4 KiB in one directory, and `tree` 300 in 20. The `user` cases lack the
right to mount. The round trip is long so that waiting outweighs emulation, which still bounds the
`tree` and `big` cases: judge those by their requests. A line shows seconds, the peer's time over
this one, and the requests that the server counted for each file, or for each MiB of a large one.
"""

import argparse
import contextlib
import itertools
import random
import shlex
import statistics
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from labkit import clients, network, trees
from labkit.clients import CLIENTS, FILES, WITHOUT_THE_RIGHT_TO_MOUNT, Client

XCP = "xcp -r --no-progress --no-perms --no-timestamps -w 256"
XCP_ARCHIVE = "xcp -r --no-progress --ownership -w 256"
TOOLS = ["peer", "offcopy", "in-order"]
NUMBERS = itertools.count()


@dataclass(frozen=True)
class Case:
    """`{local}` is the original in memory, `{far}` a copy on the server, and `{new}` a new name."""

    offcopy: str
    peer: str
    operands: str = "{local} {new}"


CASES = {
    "flat-copy": Case("cp -r", XCP),
    "flat-archive": Case("cp -a", XCP_ARCHIVE),
    "flat-sync": Case("sync", XCP_ARCHIVE),
    "flat-remove": Case("rm -r --mounts=16", "rm -r", "{far}"),
    "flat-user-copy": Case("cp -r", XCP),
    "flat-user-remove": Case("rm -r", "rm -r", "{far}"),
    "tree-copy": Case("cp -r", XCP),
    "tree-archive": Case("cp -a", XCP_ARCHIVE),
    "tree-sync": Case("sync", XCP_ARCHIVE),
    "tree-idle": Case("sync", "rsync -a", "{local}/ {far}"),
    "tree-download": Case("cp -r", XCP, "{far} {new}"),
    "big-upload": Case("cp -r", "cp -r"),
    "big-download": Case("cp -r", "cp -r", "{far} {new}"),
}


def command_line(name: str, tool: str, options: argparse.Namespace) -> str:
    case = CASES[name]
    if tool == "peer":
        words = [case.peer]
    else:
        jobs = "-j1" if tool == "in-order" else ""
        words = ["env", shlex.join(options.env), "offcopy", case.offcopy, jobs, options.flags]
    return " ".join([WITHOUT_THE_RIGHT_TO_MOUNT * ("-user-" in name), *words])


def measure(client: Client, name: str, command: str, delay: int) -> tuple[float, Counter[str]]:
    """Runs a case once from a cold client, and raises RuntimeError if the result is wrong."""
    guest, case, fresh = client.guest, CASES[name], f"run{next(NUMBERS)}"
    local, far, stored = (
        f"/run/{name.split('-')[0]}",
        f"{client.mount}/{fresh}",
        f"{client.server}/{fresh}",
    )
    new = f"/run/{fresh}" if name.endswith("download") else far
    if "{far}" in case.operands:
        guest.run(f"cp -a {local} {stored}")
    client.forget()
    operands = case.operands.format(local=local, far=far, new=new)
    guest.delay(delay)
    try:
        with client.counting() as requests:
            seconds = guest.time(f"PATH=/run:$PATH; {command} {operands}; {client.flush_command()}")
    finally:
        guest.delay(0)
    if name.endswith("remove"):
        guest.run(f"[[ ! -e {far} && ! -e {stored} ]]")
    else:
        # The user's own mount must see what was written, and so must the server.
        guest.run(f"[[ $(find {new} | wc -l) == $(find {local} | wc -l) ]]")
        client.forget()
        guest.run(f"diff -r {local} {stored if new == far else new}; rm -rf {stored} /run/{fresh}")
        guest.run(client.flush_command())
    return seconds, requests


def study(label: str, client: Client, name: str, options: argparse.Namespace) -> bool:
    """Prints a line for each tool, and says whether all of them were right."""
    big, peer, right = name.startswith("big"), None, True
    for tool in (tool for tool in TOOLS if tool in options.tools and (big or tool != "in-order")):
        command = command_line(name, tool, options)
        shown = CASES[name].peer.split()[0] if tool == "peer" else tool
        print(f"{label:7} {name:17} {shown:9}", end="")
        try:
            runs = [measure(client, name, command, options.delay) for _ in range(options.runs)]
        except RuntimeError as error:
            print("wrong:", " | ".join(str(error).splitlines()[:3]), flush=True)
            right = False
            continue
        seconds = statistics.median(seconds for seconds, _ in runs)
        ratio = f"ratio {peer / seconds:.2f}" if peer else ""
        peer = seconds if tool == "peer" else peer
        requests = clients.per_file(runs[-1][1], options.mebibytes if big else FILES)
        print(f"{seconds:6.2f} s  {ratio:11}  requests {requests}", flush=True)
    return right


def parse_arguments() -> argparse.Namespace:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=" ".join(CASES))
    add("--clients", type=names, default=CLIENTS, help=",".join(CLIENTS))
    add("--tools", type=names, default=TOOLS, help="peer,offcopy,in-order (-j1, for a large file)")
    add("--flags", default="", help="more options for offcopy, as in --flags='-j8 --mounts=4'")
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="for offcopy")
    add("--delay", type=int, default=40, help="ms per round trip")
    add("--mebibytes", type=int, default=128, help="of the large file")
    add("--runs", type=int, default=1)
    options = parser.parse_args()
    options.cases = options.cases or list(CASES)
    for given, known in [
        (options.cases, CASES),
        (options.clients, CLIENTS),
        (options.tools, TOOLS),
    ]:
        for unknown in set(given) - set(known):
            parser.error(f"'{unknown}' is not one of: {' '.join(known)}")
    return options


def main() -> None:
    options = parse_arguments()
    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (share := work / "share").mkdir()
        nfs, nfs3, cephfs, smb = (name in options.clients for name in CLIENTS)
        cluster = stack.enter_context(network.ceph_cluster(work / "ceph")) if cephfs else None
        guest = stack.enter_context(
            network.guest(cluster, nfs=nfs, nfs3=nfs3, smb=smb, share=share)
        )
        clients.install(guest, "offcopy", "xcp")
        clients.make_trees(guest)
        if any(name.startswith("big") for name in options.cases):
            trees.numbered_blocks(share / "big", random.Random(1), options.mebibytes)
            guest.run("mkdir /run/big; dd if=/mnt/share/big of=/run/big/file bs=1M")
        results = [
            study(label, clients.client(label, guest, cluster), name, options)
            for label in options.clients
            for name in options.cases
        ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
