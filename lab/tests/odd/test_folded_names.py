"""Two names need not be two files."""

import pytest

from labkit.commands import offcopy
from labkit.contents import changes, files, make, succeed
from labkit.odd import afresh

PAIRS = {
    "files": {"NOTES": "upper", "notes": "lower"},
    "beyond ASCII": {"ÄRGER": "upper", "ärger": "lower"},
    "in directories": {"DOCS/f": "upper", "docs/f": "lower"},
    "a file and a directory": {"WORK": "upper", "work/f": "lower"},
}


@pytest.fixture(params=["exfat", "ntfs-folding"])
def folding(request, odd):
    return odd(request.param).root


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
@pytest.mark.parametrize("command", ["cp -r", "mv"])
def test_operands_that_fold_together_do_not_replace_each_other(folding, plain, command, pair):
    make(plain, pair)
    done = offcopy(*command.split(), *sorted(plain.iterdir()), folding)
    assert list(files(afresh(folding)).values()) == ["upper"]
    assert "lower" in files(plain).values()
    assert done.returncode == 1


@pytest.mark.parametrize("exists", [False, True], ids=["new", "existing"])
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
@pytest.mark.parametrize("command", ["cp -rT", "mv -T", "sync", "sync --delete"])
def test_names_in_a_tree_that_fold_together_are_an_error(folding, plain, command, pair, exists):
    source = make(plain / "source", pair)
    if exists:
        (folding / "copy").mkdir()
    for _ in range(2):
        assert offcopy(*command.split(), source, folding / "copy").returncode == 1
        assert {*files(plain).values(), *files(afresh(folding)).values()} == {"upper", "lower"}


def test_many_workers_do_not_write_one_file_under_two_names(folding, plain):
    tree = {f"{name}{number}": name * 5000 for number in range(100) for name in "aA"}
    done = offcopy("cp", "-r", "-j16", make(plain / "source", tree), folding / "copy")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 100)
    assert {text in tree.values() for text in files(afresh(folding) / "copy").values()} == {True}


@pytest.mark.parametrize("flags", [[], ["--delete"]], ids=["keeping", "deleting"])
def test_a_name_that_was_respelled_is_still_there_after_a_sync(folding, plain, flags):
    make(folding / "copy", {"docs/notes": "old"})
    source = make(plain / "source", {"Docs/Notes": "new text"})
    succeed("sync", *flags, source, folding / "copy")
    assert list(files(afresh(folding) / "copy").values()) == ["new text"]
    assert changes(*flags, source, folding / "copy") == {}


def test_cmp_does_not_take_one_file_for_two(folding, plain):
    make(folding, {"notes": "same"})
    assert offcopy("cmp", make(plain, {"NOTES": "same", "notes": "same"}), folding).returncode == 1


@pytest.mark.parametrize("command", ["mv", "cp", "cp -f", "sync"])
def test_a_file_survives_being_sent_to_its_other_spelling(folding, command):
    make(folding, {"notes": "precious"})
    offcopy(*command.split(), folding / "notes", folding / "NOTES")
    assert list(files(afresh(folding)).values()) == ["precious"]


def test_rm_of_two_spellings_removes_the_one_file(folding):
    make(folding, {"docs/f": "1", "kept": "2"})
    succeed("rm", "-rf", folding / "docs", folding / "DOCS")
    assert files(afresh(folding)) == {"kept": "2"}
