"""A podman of the tests' own, with an image made from the Debian packages that this machine has installed."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

# Under the name that the example's Dockerfile asks for. No registry is ever asked.
IMAGE = "docker.io/library/debian:bookworm-slim"
BUSYBOX = "localhost/busybox"
_PACKAGES = ["bash", "dash", "coreutils", "grep", "sed", "tar", "perl-base"]
_PACKAGES += ["python3-minimal", "python3.11-minimal", "libpython3.11-minimal", "libpython3.11-stdlib"]
_MERGED = ("bin", "sbin", "lib", "lib64")
# crun refuses some machines' cgroups, and podman's default limits may be above the machine's. slirp4netns publishes
# ports without a bridge or a firewall rule.
_CONTAINERS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
netns = "slirp4netns"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"""


def podman(*words, **options):
    return subprocess.run(["podman", *map(str, words)], check=True, capture_output=True, text=True, **options).stdout


@contextmanager
def own_podman():
    if missing := [
        name for name in ("podman", "runc", "slirp4netns", "catatonit", "busybox") if not shutil.which(name)
    ]:
        pytest.fail(f"{', '.join(missing)} must be installed, as .ci/run does.", pytrace=False)
    # Not pytest's folder: podman refuses a long path.
    with tempfile.TemporaryDirectory(prefix="podman-", dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        settings = {
            "CONTAINERS_CONF": f'{_CONTAINERS}tmp_dir = "{folder}/tmp"\n',
            "CONTAINERS_STORAGE_CONF": f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/graph"\n'
            f'runroot = "{folder}/run"\n[storage.options.overlay]\nskip_mount_home = "true"\n',
            "CONTAINERS_REGISTRIES_CONF": "".join(
                f'[[registry]]\nlocation = "{name}"\nblocked = true\n' for name in ("docker.io", "localhost")
            ),
        }
        for variable, text in settings.items():
            Path(folder, variable).write_text(text)
            patch.setenv(variable, f"{folder}/{variable}")
        patch.setenv("DOCKER_HOST", f"unix://{folder}/no-docker")
        for name, fill in ((IMAGE, _debian), (BUSYBOX, _busybox)):
            with tarfile.open(f"{folder}/image.tar", "w") as tar:
                fill(tar)
                _add(tar, "tmp", tarfile.DIRTYPE, mode=0o1777)
            podman("import", f"{folder}/image.tar", name)
        try:
            yield
        finally:
            podman("rm", "--all", "--force", "--time", 0)
            podman("rmi", "--all", "--force")


def _add(tar, name, kind, target="", mode=0o755):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname, entry.mode = kind, target, mode
    tar.addfile(entry)


def _debian(tar):
    listed = subprocess.check_output(["dpkg", "--listfiles", *_PACKAGES], text=True).split("\n")
    files = {path for path in listed if os.path.isfile(path) and not path.startswith("/usr/share/")}
    programs = [path for path in files if "bin/" in path or path.endswith(".so")]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    files |= set(re.findall(r"(/\S+) \(0x", linked))
    for name in _MERGED:
        _add(tar, f"usr/{name}", tarfile.DIRTYPE)
        _add(tar, name, tarfile.SYMTYPE, f"usr/{name}")
    tar.dereference = True
    for path in sorted({f"/usr{path}" if path.split("/")[1] in _MERGED else path for path in files | {"/bin/sh"}}):
        tar.add(path, path.lstrip("/"))


def _busybox(tar):
    tar.add(shutil.which("busybox"), "bin/busybox")
    for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
        _add(tar, f"bin/{name}", tarfile.SYMTYPE, "busybox")
