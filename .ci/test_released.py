import shutil

import pytest
import released


@pytest.mark.parametrize(
    "name, old, new, gone",
    [
        ("help.txt", "--max-delete", "--most-deleted", "offcopy sync --max-delete"),
        ("help.txt", "-n, --dry-run", "    --dry-run", "offcopy sync -n"),
        ("offcopy-core.txt", "fn checksum(", "fn sum(", "SyncOptions: pub fn checksum("),
    ],
)
def test_a_loss_is_found(tmp_path, monkeypatch, capsys, name, old, new, gone):
    snapshots = shutil.copytree(released.SNAPSHOTS, tmp_path / "snapshots")
    (snapshots / name).write_text((snapshots / name).read_text().replace(old, new))
    monkeypatch.setattr(released, "SNAPSHOTS", snapshots)
    assert released.main() == 1 and gone in capsys.readouterr().out
