"""TLS in both roles, with the peers and against mistakes."""

import shutil
import subprocess

import pytest

from labkit.commands import offcopy, report
from labkit.nbd import starts_with
from labkit.storage import run


def secure(server, directory=None, more=""):
    certificates = f"&tls-certificates={directory}" if directory else ""
    return server.uri.replace("nbd+", "nbds+") + certificates + more


@pytest.mark.parametrize("kind", ["nbdkit", "qemu-nbd", "offcopy"])
def test_the_client_copies_both_ways(kind, image, target, scratch, certificates, request):
    directory = certificates()
    checked = [f"--tls-certificates={directory}", "--tls-verify-peer"]
    if kind == "qemu-nbd":
        credentials = f"--object=tls-creds-x509,id=tls,endpoint=server,dir={directory}"
        arguments = ["qemu_nbd", credentials, "--tls-creds=tls", "--shared=4", "-f", "raw"]
    elif kind == "nbdkit":
        arguments = ["nbdkit", "--tls=require", *checked, "file"]
    else:
        arguments = ["serve", *checked]
    server = request.getfixturevalue(arguments[0])(*arguments[1:], target)
    report("image", image, secure(server, directory))
    report("image", f"--tls-certificates={directory}", secure(server), scratch / "back")
    assert starts_with(scratch / "back", image)
    assert "requires TLS" in offcopy("image", image, server.uri).stderr


def test_the_peers_use_the_server(image, target, scratch, certificates, serve):
    directory = certificates()
    server = serve(f"--tls-certificates={directory}", "--tls-verify-peer", target)
    uri = secure(server, directory)
    assert "with TLS" in run("nbdinfo", uri)
    run("nbdcopy", image, uri)
    run("nbdcopy", uri, scratch / "back")
    assert starts_with(scratch / "back", image)
    credentials = ["--object", f"tls-creds-x509,id=tls,endpoint=client,dir={directory}"]
    export = f"driver=nbd,path={server.socket},tls-creds=tls,tls-hostname=localhost"
    script = ["-c", "write -P 9 1 3M", "-c", "read -P 9 1 3M"]
    assert "fail" not in run("qemu-io", *credentials, *script, "--image-opts", export)
    run("qemu-img", "convert", *credentials, "--image-opts", export, scratch / "again")
    assert (scratch / "again").read_bytes() == target.read_bytes()
    assert subprocess.run(["nbdinfo", server.uri], capture_output=True).returncode


@pytest.mark.parametrize("arguments", ["--tls=off", "-o", "--mask-handshake=0"])
def test_nbds_never_falls_back_to_plain_text(arguments, image, target, certificates, nbdkit):
    server = nbdkit(arguments, "file", target)
    done = offcopy("image", image, secure(server, certificates()))
    assert (done.returncode, "does not offer TLS" in done.stderr) == (1, True)
    assert server.requests("Write") == []


def test_a_server_is_checked_unless_that_is_waived(image, target, certificates, serve):
    server = serve(f"--tls-certificates={certificates()}", target)
    for uri in (
        secure(server, certificates("other")),
        secure(server, certificates(), "&tls-hostname=other.example"),
        secure(server),
    ):
        done = offcopy("image", image, uri)
        assert (done.returncode, "certificate" in done.stderr) == (1, True), done.stderr
    assert not starts_with(target, image)
    report("image", image, secure(server, more="&tls-verify-peer=0"))
    assert starts_with(target, image)


def test_a_client_is_checked_on_request(image, target, certificates, serve):
    server = serve(f"--tls-certificates={certificates()}", "--tls-verify-peer", target)
    for directory in None, certificates("other"):
        assert (
            offcopy("image", image, secure(server, directory, "&tls-verify-peer=0")).returncode == 1
        )
    assert not starts_with(target, image)


def test_pem_files_may_come_from_windows_but_not_be_empty(image, scratch, certificates, serve):
    directory = shutil.copytree(certificates(), scratch / "saved")
    for file in directory.iterdir():
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    server = serve(f"--tls-certificates={directory}", "--tls-verify-peer", image)
    report("image", secure(server, directory), scratch / "copy")
    (directory / "client-key.pem").write_text("")
    done = offcopy("image", secure(server, directory), scratch / "copy")
    assert "client-key.pem" in done.stderr and "no unencrypted private key" in done.stderr
