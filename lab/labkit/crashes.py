"""A client that keeps writing while its gateway crashes."""

import hashlib
import http.client
import random
import threading

from labkit.gateway import Client

MIB = 1 << 20
NOISE = random.Random(1).randbytes(24 * MIB)


class Writer:
    """Writes one key over and over, and knows what the gateway may hold after a crash."""

    def __init__(self, seed: int) -> None:
        self.rng, self.path = random.Random(seed), f"/lab/{seed}/key"
        self.allowed: list[bytes | None] = [None]
        self.upload = ""
        self.parts: dict[int, bytes] = {}
        self.resent: dict[int, bytes] = {}
        self.completing: dict[int, str] = {}
        self.acknowledged = 0

    def piece(self, size: int) -> bytes:
        start = self.rng.randrange(len(NOISE) - size)
        return NOISE[start : start + size]

    def step(self, s3: Client) -> None:
        if self.completing:
            s3.complete(self.upload, self.completing).ok()
            self.allowed, self.upload, self.completing = self.allowed[-1:], "", {}
        elif not self.upload and self.rng.random() < 0.7:
            self.allowed.append(data := self.piece(self.rng.randrange(2 * MIB)))
            s3("PUT", self.path, data).ok()
            self.allowed = self.allowed[-1:]
        elif not self.upload:
            self.upload, self.parts, self.resent = s3.begin(self.path), {}, {}
        elif len(self.parts) < 3:
            # Mostly the next part, and sometimes an earlier one again with another length.
            again = self.parts and self.rng.random() < 0.2
            number = self.rng.choice(list(self.parts)) if again else len(self.parts) + 1
            self.resent = {number: self.piece(5 * MIB + self.rng.choice([0, 0, 1234]))}
            s3.part(self.upload, number, self.resent[number])
            self.parts |= self.resent
        else:
            kept = self.rng.choice([[1, 2, 3], [1, 2, 3], [1, 3], [1, 2]])
            self.completing = {n: hashlib.md5(self.parts[n]).hexdigest() for n in kept}
            self.allowed.append(b"".join(self.parts[number] for number in kept))
            return
        self.acknowledged += 1

    def run(self, s3: Client, crashed: threading.Event) -> None:
        try:
            while True:
                self.step(s3)
        except (OSError, http.client.HTTPException, RuntimeError):
            if not crashed.is_set():
                raise

    def check(self, s3: Client) -> None:
        got = s3("GET", self.path)
        held = None if got.status == 404 else got.ok().body
        is_allowed = held in self.allowed
        assert is_allowed, f"{self.path} is neither the last acknowledged object nor the next"
        if held is not None and "-" not in got.headers["etag"]:
            assert got.headers["etag"] == f'"{hashlib.md5(held).hexdigest()}"'
        if self.completing:
            return
        self.allowed = [held]
        if self.upload:
            listed = s3("GET", self.upload).ok()
            etags = dict(zip(map(int, listed.all("PartNumber")), listed.all("ETag"), strict=True))
            for number, data in self.resent.items():
                if hashlib.md5(data).hexdigest() in etags.get(number, ""):
                    self.parts[number] = data
            for number, data in self.parts.items():
                assert hashlib.md5(data).hexdigest() in etags[number]
