"""SQLite's write-ahead log needs memory that all its users share (sqlite.org/wal.html), and two hosts share none."""

import functools
import warnings
from pathlib import Path

_MOUNTS = Path("/proc/self/mounts")
_SHARED_AMONG_HOSTS = {"nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "ceph", "beegfs", "fuse.sshfs"}


@functools.cache
def warn_of_a_network_disk(path: Path) -> None:
    """Only Linux is asked. A cluster's home folders, where the default store is, are often on one."""
    try:
        mounts = [line.split()[1:3] for line in _MOUNTS.read_text(errors="replace").splitlines()]
    except OSError:
        return
    kinds = {Path(folder.replace(r"\040", " ")): kind for folder, kind in mounts}
    kind = next((kinds[folder] for folder in path.resolve().parents if folder in kinds), None)
    if kind in _SHARED_AMONG_HOSTS:
        warnings.warn(
            f"The store {path} is on a network disk ({kind}). Using it from two machines at once can corrupt it. "
            "Set EP_DB_PATH to a file on a local disk.",
            stacklevel=1,
        )
