"""Block cloning on real ZFS, in the guest."""

import itertools
import json
import re
from dataclasses import dataclass

import pytest

from labkit import clients, network
from labkit.gateway import ACCESS, REGION, SECRET

pytestmark = pytest.mark.campaign

MIB, NUMBERS = 1 << 20, itertools.count()
SIZE = 8 * MIB
PARAMETERS = "/sys/module/zfs/parameters"
ENCRYPTED = "-o encryption=on -o keyformat=raw -o keylocation=file:///run/key"


@pytest.fixture(scope="module")
def guest():
    with network.guest(zfs=True) as guest:
        clients.install(guest, "offcopy")
        guest.run(f"head -c {SIZE} /dev/urandom >/run/data; head -c 32 /dev/urandom >/run/key")
        yield guest


@dataclass
class Dataset:
    guest: network.Guest
    path: str

    def run(self, script):
        return self.guest.run(f"PATH=/run:$PATH; cd {self.path}\n{script}")

    def report(self, arguments):
        return json.loads(self.run(f"offcopy {arguments} --json"))

    def cloned(self):
        """The bytes that the pool saves by cloning."""
        return int(self.run("zpool sync; zpool get -Hpo value bclonesaved lab"))


@pytest.fixture
def dataset(guest):
    """dataset(OPTIONS) gives a new one, with the file `a` on disk."""

    def dataset(options="", pool="lab"):
        name = f"{pool}/test{next(NUMBERS)}"
        path = guest.run(f"zfs create {options} {name}; zfs get -Ho value mountpoint {name}")
        guest.run(f"cp /run/data {path.strip()}/a; zpool sync")
        return Dataset(guest, path.strip())

    enabled = guest.run(f"cat {PARAMETERS}/zfs_bclone_enabled").strip()
    guest.run(f"echo 1 >{PARAMETERS}/zfs_bclone_enabled")
    yield dataset
    guest.run(f"echo {enabled} >{PARAMETERS}/zfs_bclone_enabled")


@pytest.mark.parametrize("command", ["cp a b", "cp --reflink=always a b", "sync a b"])
def test_a_copy_shares_blocks(dataset, command):
    here = dataset()
    before = here.cloned()
    assert here.report(command)["bytes"]["shared"] == SIZE
    assert here.cloned() - before == SIZE
    here.run("cmp a b")


def test_a_file_that_was_just_written_is_copied_with_what_was_written(dataset):
    """ZFS clones only blocks that are on disk, and answers EAGAIN for others."""
    dataset().run("tac a >new; offcopy cp new b; cmp new b")


@pytest.mark.parametrize(("size", "when"), [(SIZE, "auto"), (5000, "always")])
def test_a_file_that_was_just_written_is_shared_if_it_is_large_or_that_is_demanded(
    dataset, size, when
):
    script = f"head -c {size} /run/data >new; offcopy cp --json --reflink={when} new b; cmp new b"
    assert json.loads(dataset().run(script))["bytes"]["shared"] == size


def test_a_copy_to_a_dataset_of_another_record_size_shares_blocks(dataset):
    source, target = dataset(), dataset("-o recordsize=16K").path
    before = source.cloned()
    source.run(f"for name in a b; do offcopy cp a {target}/$name; cmp a {target}/$name; done")
    # The file that is overwritten keeps its smaller records, so only the new one is a clone.
    assert source.cloned() - before == SIZE


@pytest.mark.parametrize("settle", ["zpool sync", "true"], ids=["on disk", "just written"])
def test_holes_are_kept(dataset, settle):
    here = dataset("-o compression=off")
    here.run(f"""
        dd if=a of=sparse bs=1M count=1 seek=20 status=none; truncate -s 64M sparse; {settle}
        offcopy cp --reflink=never sparse b; offcopy cp sparse /run/sparse
        cmp sparse b; cmp sparse /run/sparse; zpool sync
    """)
    for blocks in here.run("stat -c %b b /run/sparse; rm /run/sparse").split():
        assert int(blocks) * 512 < 2 * MIB


def test_datasets_of_one_pool_share_blocks(dataset):
    source, target = dataset(), dataset()
    before = source.cloned()
    assert source.report(f"cp a {target.path}/b")["bytes"]["streamed"] == 0
    assert source.cloned() - before == SIZE
    source.run(f"cmp a {target.path}/b")


def test_cat_shares_whole_records(dataset):
    here = dataset()
    here.run("cp --reflink=never a b; echo tail >c; cat a b c >/run/whole; zpool sync")
    assert here.report("cat a b c -o whole --consume")["bytes"]["shared"] >= 2 * SIZE
    assert here.run("cmp whole /run/whole; ls -A") == "whole\n"


def test_cat_copies_parts_that_begin_inside_a_record(dataset):
    here = dataset()
    here.run("head -c 4096 a >head; zpool sync; offcopy cat head a -o b; cat head a | cmp - b")


def test_cat_shares_the_whole_records_of_a_part_that_ends_inside_one(dataset):
    here = dataset()
    here.run(f"head -c {MIB + 12345} a >head; zpool sync")
    assert here.report("cat head a -o b")["bytes"]["shared"] == MIB
    here.run("cat head a | cmp - b")


@pytest.mark.parametrize("options", ["", "-o recordsize=16K", "-o recordsize=16M", ENCRYPTED])
def test_probe_finds_that_one_dataset_shares(dataset, options):
    found = dataset(options).report("probe .")
    assert [found[step]["answer"] for step in ("holes", "reflink", "offload")] == ["yes"] * 3


@pytest.mark.parametrize("obstacle", ["parameter", "feature", "encryption"])
def test_probe_names_what_keeps_blocks_from_being_shared(dataset, obstacle):
    source = target = dataset()
    if obstacle == "parameter":
        source.run(f"echo 0 >{PARAMETERS}/zfs_bclone_enabled")
    elif obstacle == "feature":
        source.run(
            "truncate -s 256M /run/old; zpool create -o feature@block_cloning=disabled old $_"
        )
        source = target = dataset(pool="old")
    else:
        target = dataset(ENCRYPTED)
    before = source.cloned()
    assert source.report(f"cp a {target.path}/b")["bytes"]["shared"] == 0
    source.run(f"cmp a {target.path}/b")
    assert source.cloned() == before
    reflink = source.report(f"probe . {target.path}")["reflink"]
    words = {
        "parameter": "zfs_bclone_enabled",
        "feature": "block_cloning",
        "encryption": "encrypt",
    }
    assert reflink["answer"] == "no" and words[obstacle] in json.dumps(reflink), reflink


def test_the_gateway_copies_an_object_by_sharing(dataset):
    here = dataset()
    keys = f"ROOT_ACCESS_KEY_ID={ACCESS} ROOT_SECRET_ACCESS_KEY={SECRET}"
    curl = (
        f"curl -fsS --noproxy '*' --aws-sigv4 aws:amz:{REGION}:s3 --user {ACCESS}:{SECRET}"
        " -H x-amz-content-sha256:UNSIGNED-PAYLOAD"
    )
    before = here.cloned()
    here.run(f"""
        mkdir -p root/bucket
        {keys} offcopy serve s3 root --listen 127.0.0.1:0 >/run/gateway &
        trap "kill $!" EXIT
        until url=$(grep ^http /run/gateway); do kill -0 $!; sleep 0.1; done
        {curl} -T a $url/bucket/first
        {curl} -X PUT -H x-amz-copy-source:bucket/first $url/bucket/second
        {curl} $url/bucket/second | cmp - a
    """)
    assert here.cloned() - before == SIZE


def test_a_branch_of_postgresql_shares_blocks(dataset):
    here, programs = dataset("-o compression=off"), "/usr/lib/postgresql/15/bin"
    owner = "setpriv --reuid postgres --regid postgres --clear-groups"
    here.run(f"""
        mkdir -p /dev/shm; mount -t tmpfs shm /dev/shm; chown postgres .
        {owner} {programs}/initdb --no-sync --auth=trust --locale=C source
        {owner} {programs}/pg_ctl -D source -l log -t 600 -o "-h '' -k $PWD" start
        {programs}/psql -Xh $PWD -U postgres -c 'create table t as select generate_series(1, 1000)'
    """)
    before = here.cloned()
    uri = here.run("offcopy pg branch source branch").strip()
    assert re.match("postgresql://", uri)
    assert here.run(f"{programs}/psql -XAtd '{uri}' -c 'select count(*) from t'") == "1000\n"
    assert here.cloned() - before > 10 * MIB
    here.run(f"offcopy pg drop branch; {owner} {programs}/pg_ctl -D source -m immediate stop")
