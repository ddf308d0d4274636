import functools

import pytest

from labkit import nbd
from labkit.storage import run


def entered(server, scratch, stack):
    return lambda *arguments, **options: stack.enter_context(server(scratch, *arguments, **options))


@pytest.fixture
def nbdkit(scratch, stack):
    return entered(nbd.nbdkit, scratch, stack)


@pytest.fixture
def qemu_nbd(scratch, stack):
    return entered(nbd.qemu_nbd, scratch, stack)


@pytest.fixture
def serve(scratch, stack):
    return entered(nbd.offcopy_nbd, scratch, stack)


@pytest.fixture
def image(scratch):
    """16 MiB and a bit, in which 192 KiB of data and 128 KiB of hole take turns."""
    return nbd.striped(scratch / "image", 16 * nbd.MIB + 512, 192 * nbd.KIB, 128 * nbd.KIB)


@pytest.fixture
def target(scratch):
    return nbd.dirty(scratch / "target", 17 * nbd.MIB)


@pytest.fixture
def loop(stack):
    """loop(file, ...) gives a new loop device."""

    def loop(file, *options):
        device = run("losetup", "--find", "--show", *options, file).strip()
        stack.callback(run, "losetup", "--detach", device)
        return device

    return loop


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """certificates(name) gives a directory with an authority of its own, a server and a client."""

    @functools.cache
    def certificates(name="trusted"):
        directory = tmp_path_factory.mktemp(name)

        def issue(role, *extensions, signer=()):
            key, certificate = directory / f"{role}-key.pem", directory / f"{role}-cert.pem"
            run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key)
            added = [word for extension in extensions for word in ("-addext", extension)]
            request = ["req", "-x509", "-config", "/dev/null", "-subj", f"/CN={name} {role}"]
            run("openssl", *request, "-key", key, "-out", certificate, *added, *signer)

        issue("ca", "basicConstraints=critical,CA:true", "keyUsage=keyCertSign")
        signer = ["-CA", directory / "ca-cert.pem", "-CAkey", directory / "ca-key.pem"]
        leaf = ["basicConstraints=CA:false", "keyUsage=digitalSignature,keyEncipherment"]
        names = "subjectAltName=DNS:localhost,IP:127.0.0.1"
        issue("server", *leaf, "extendedKeyUsage=serverAuth", names, signer=signer)
        issue("client", *leaf, "extendedKeyUsage=clientAuth", signer=signer)
        return directory

    return certificates
