import warnings

import pytest

from eval_protocol.dataset_logger import _network_disks
from eval_protocol.dataset_logger._database import open_store


def test_a_store_on_nfs_gets_a_warning_and_one_on_a_disk_below_it_does_not(tmp_path, monkeypatch):
    mounts = tmp_path / "mounts"
    mounts.write_text(
        f"filer:/home {tmp_path}/my\\040home nfs4 rw 0 0\n/dev/sdb {tmp_path}/my\\040home/fast ext4 rw 0 0\n"
    )
    monkeypatch.setattr(_network_disks, "_MOUNTS", mounts)

    with pytest.warns(UserWarning, match=r"network disk \(nfs4\).*EP_DB_PATH"):
        open_store(tmp_path / "my home/rollouts.db", writes=True).close()
    with warnings.catch_warnings(action="error"):
        open_store(tmp_path / "my home/fast/rollouts.db", writes=True).close()
