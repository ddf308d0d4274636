"""The ways in which clients send the parts of an upload, and how often a gateway writes them."""

import hashlib
import io
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from labkit.gateway import Client
from labkit.storage import run

MIB = 1 << 20
# These say nothing false about where a part belongs; the others leave numbers out.
REGULAR = ["five-parts", "boto3", "unaligned", "last-first", "shuffled", "uneven"]
REGULAR += ["uneven-aligned", "resent"]
PATTERNS = [*REGULAR, "gaps", "omitted", "part-copy"]

Part = tuple[int, int, int]  # Its number, and where its bytes start and end.


@dataclass(frozen=True)
class Outcome:
    written_per_byte: float
    seconds_to_complete: float


def device_counter(mount: Path) -> Callable[[], int]:
    """Counts the bytes written to a filesystem's block device, after flushing it."""
    device = Path(run("findmnt", "-nvo", "SOURCE", mount).strip()).name

    def written() -> int:
        run("sync", "--file-system", mount)
        return int(Path(f"/sys/class/block/{device}/stat").read_text().split()[6]) * 512

    return written


def plan(pattern: str, total: int) -> tuple[list[Part], list[Part]]:
    """The parts in the order of sending, and those that Complete lists."""
    rng = random.Random(1)
    sizes: dict[str, Callable[[], int]] = {
        "five-parts": lambda: total // 5,
        "unaligned": lambda: 10_000_000,
        "uneven": lambda: rng.randrange(5 * MIB, 12 * MIB),
        "uneven-aligned": lambda: rng.randrange(5 * MIB, 12 * MIB, 4096),
    }
    next_size = sizes.get(pattern, lambda: 8 * MIB)
    last = total // 5 * 5 if pattern == "five-parts" else total - 12345
    listed: list[Part] = []
    while (start := listed[-1][2] if listed else 0) < last:
        number = len(listed) * (3 if pattern == "gaps" else 1) + 1
        listed.append((number, start, min(last, start + next_size())))
    sent = list(listed)
    if pattern == "last-first":
        sent.insert(0, sent.pop())
    elif pattern == "shuffled":
        rng.shuffle(sent)
    elif pattern == "omitted":
        del listed[1]
    elif pattern == "resent":
        sent.insert(1, (2, *listed[0][1:]))
    return sent, listed


def upload(client: Client, pattern: str, data: bytes, written: Callable[[], int]) -> Outcome:
    """Uploads to the bucket `lab`, checks the bytes and the ETag, and removes the object."""
    sent, listed = plan(pattern, len(data))
    view, path, clock = memoryview(data), f"/lab/{pattern}", []
    if pattern == "part-copy":
        client("PUT", "/lab/source", data).ok()

    def settle(**_: object) -> None:
        # Or parts that are removed while still in the cache would never count.
        written()
        clock.append(time.perf_counter())

    before = written()
    if pattern == "boto3":
        s3 = client.boto3()
        s3.meta.events.register("before-call.s3.CompleteMultipartUpload", settle)
        s3.upload_fileobj(io.BytesIO(view[: listed[-1][2]]), "lab", pattern)
    else:
        target = client.begin(path)

        def send(part: Part) -> tuple[int, str]:
            number, start, end = part
            if pattern == "part-copy":
                return number, client.copy_part(target, number, "lab/source", start, end)
            return number, client.part(target, number, view[start:end])

        in_turn = pattern in ("five-parts", "last-first", "resent")
        with ThreadPoolExecutor(1 if in_turn else 10) as pool:
            etags = dict(pool.map(send, sent))
        settle()
        client.complete(target, {number: etags[number] for number, _, _ in listed}).ok()
    seconds = time.perf_counter() - clock[0]
    pieces = [view[start:end] for _, start, end in listed]
    ratio = (written() - before) / sum(map(len, pieces))

    got = client("GET", path).ok()
    etag = hashlib.md5(b"".join(hashlib.md5(piece).digest() for piece in pieces)).hexdigest()
    if got.body != b"".join(pieces) or got.headers["etag"] != f'"{etag}-{len(pieces)}"':
        raise RuntimeError(f"{pattern}: the object or its ETag is wrong")
    client("DELETE", path).ok()
    client("DELETE", "/lab/source").ok()
    return Outcome(ratio, seconds)
