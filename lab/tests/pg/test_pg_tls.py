"""TLS and client certificates, against a server that admits nobody without them."""

import shutil

import pytest

from labkit.postgres import OWNER, output, reserved_port

NEW_KEY = ["-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]


def self_signed(stem, user="root"):
    names = ["-subj", f"/CN={stem.name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", f"{stem}.key", "-out", f"{stem}.crt"]
    output("openssl", "req", "-x509", *NEW_KEY, *names, *files, user=user)
    return stem.with_suffix(".crt")


def issue(authority, stem, role, extensions=""):
    """Without extensions, OpenSSL before 3.2 writes X.509 version 1."""
    files = ["-keyout", f"{stem}.key", "-out", f"{stem}.csr"]
    output("openssl", "req", "-new", *NEW_KEY, "-subj", f"/CN={role}", *files)
    sign = ["-CA", authority, "-CAkey", authority.with_suffix(".key"), "-set_serial", "1"]
    if extensions:
        stem.with_suffix(".ext").write_text(extensions)
        sign += ["-extfile", f"{stem}.ext"]
    output("openssl", "x509", "-req", "-in", f"{stem}.csr", *sign, "-out", f"{stem}.crt")
    return {"PGSSLCERT": f"{stem}.crt", "PGSSLKEY": f"{stem}.key"}


class Secured:
    """A server with a self-signed certificate, and a home that only root can enter."""

    def __init__(self, site):
        self.site, self.server = site, site.server(ssl="on")
        self.server.port = site.stack.enter_context(reserved_port())
        self.certificate = self_signed(self.server.data / "server", OWNER)
        self.authority = self_signed(site.root / "authority")
        self.home = site.root / "home"
        self.home.mkdir(mode=0o700)
        self.own = self.home / ".postgresql"
        self.own.mkdir()
        self.uri = f"postgresql://postgres@127.0.0.1:{self.server.port}/postgres?"

    def start(self, method, **settings):
        (self.server.data / "pg_hba.conf").write_text(f"hostssl all all 127.0.0.1/32 {method}\n")
        self.server.configure(ssl_ca_file=self.authority, **settings)
        self.server.start(listen="127.0.0.1")

    def refusal(self, parameters="", **variables):
        """Why a connection fails, or nothing if it gets as far as the databases."""
        arguments = ["clone", "template1", "template0", "-d", self.uri + parameters]
        complaint = self.site.refused(*arguments, HOME=self.home, **variables)
        return "" if "exists already" in complaint else complaint


@pytest.fixture
def tls(site):
    return Secured(site)


def test_tls_is_used_and_verified(tls, once):
    tls.start("trust")
    verified = f"sslmode=verify-full&sslrootcert={tls.certificate}"
    assert [tls.refusal(it) for it in ["", "sslmode=allow", verified]] == [""] * 3
    assert "pg_hba.conf" in tls.refusal("sslmode=disable")
    assert "certificate" in tls.refusal(f"sslmode=verify-ca&sslrootcert={tls.authority}")
    assert "not valid for name" in tls.refusal(f"host=other.invalid&hostaddr=127.0.0.1&{verified}")


def test_a_server_is_verified_through_its_authority(tls, once):
    issue(tls.authority, tls.server.data / "server", "db", "subjectAltName=IP:127.0.0.1")
    tls.start("trust")
    assert tls.refusal(f"sslmode=verify-full&sslrootcert={tls.authority}") == ""
    other = self_signed(tls.home / "other")
    assert tls.refusal("sslrootcert=system", SSL_CERT_FILE=tls.authority) == ""
    assert "certificate" in tls.refusal("sslrootcert=system", SSL_CERT_FILE=other)
    assert "UnknownIssuer" in tls.refusal(f"sslmode=verify-full&sslrootcert={other}")


def test_a_self_signed_certificate_expires(tls, once):
    key = tls.certificate.with_suffix(".key")
    expired = output("openssl", "x509", "-in", tls.certificate, "-signkey", key, "-days", "-1")
    tls.certificate.write_text(expired + "\n")
    tls.start("trust")
    assert "expired" in tls.refusal(f"sslmode=verify-full&sslrootcert={tls.certificate}").lower()


def test_what_the_environment_demands_of_tls_is_given_or_refused(tls, once):
    tls.start("trust", ssl_max_protocol_version="TLSv1.2")
    assert tls.refusal("sslmode=require", PGSSLMINPROTOCOLVERSION="TLSv1.2") == ""
    assert "TLS" in tls.refusal("sslmode=require", PGSSLMINPROTOCOLVERSION="TLSv1.3")
    verified = f"sslmode=verify-full&sslrootcert={tls.certificate}"
    assert "revocation" in tls.refusal(verified, PGSSLCRL=tls.home / "revoked.crl")
    (tls.own / "root.crl").touch()
    assert "revocation" in tls.refusal(verified)


@pytest.mark.parametrize("protocol", ["TLSv1.2", "TLSv1.3"])
def test_a_client_certificate_logs_in(tls, protocol):
    tls.start("cert", ssl_max_protocol_version=protocol)
    assert "valid client certificate" in tls.refusal()
    for extensions in ["extendedKeyUsage=clientAuth", ""]:
        assert tls.refusal(**issue(tls.authority, tls.home / "mine", OWNER, extensions)) == ""
    assert "authentication failed" in tls.refusal(**issue(tls.authority, tls.home / "ann", "ann"))
    forged = issue(self_signed(tls.home / "forger"), tls.home / "forged", OWNER)
    assert "UnknownCA" in tls.refusal("sslmode=require", **forged)


def test_a_clients_key_is_private_and_present(tls, once):
    tls.start("cert")
    files = issue(tls.authority, tls.home / "mine", OWNER, "extendedKeyUsage=clientAuth")
    assert "sslkey" in tls.refusal(PGSSLCERT=files["PGSSLCERT"])
    binary = tls.home / "mine.der"
    output("openssl", "pkey", "-in", files["PGSSLKEY"], "-outform", "DER", "-out", binary)
    assert tls.refusal(**files | {"PGSSLKEY": binary}) == ""
    binary.chmod(0o644)
    assert "0600" in tls.refusal(**files | {"PGSSLKEY": binary})


def test_roots_own_certificates_count_while_it_acts_as_the_owner(site, tls, once):
    tls.start("cert")
    issue(tls.authority, tls.own / "postgresql", OWNER, "extendedKeyUsage=clientAuth")
    flags = ["-d", tls.uri + "sslmode=require"]
    shutil.copy(tls.authority, tls.own / "root.crt")
    arguments = ["branch", tls.server.data, site.root / "branch", *flags]
    assert "invalid peer certificate" in site.refused(*arguments, HOME=tls.home)
    shutil.copy(tls.certificate, tls.own / "root.crt")
    assert site.sql(site.branch(tls.server, *flags, HOME=tls.home), "SELECT 1") == "1"
