"""What an agent hands over to a verifier that has a container of its own."""

import asyncio
import io
import posixpath
import shlex
import tarfile
from pathlib import PurePosixPath

from eval_protocol.exceptions import FailedPreconditionError
from eval_protocol.sandboxes._harbor._task import Artifact
from eval_protocol.sandboxes._sandbox import Sandbox

ROOT = "0"
COPY_SECONDS = 600
_LARGEST_MB = 256


async def hand_over(artifact: Artifact, agents: Sandbox, verifiers: Sandbox) -> None:
    """To the same path. One that the agent has not made is left out."""
    parent, name = posixpath.split(posixpath.normpath(artifact.source))
    folder, excluded = shlex.quote(parent or "."), [f"--exclude={pattern}" for pattern in artifact.exclude]
    packing = f"cd {folder} && {shlex.join(['tar', '-cf', '-', *excluded, f'./{name}'])}"
    packed = await agents._run(packing, b"", COPY_SECONDS, _LARGEST_MB * 2**20, ROOT)
    if packed.truncated or packed.timed_out or packed.returncode == 127:
        raise FailedPreconditionError(f"The artifact {artifact.source} needs tar, and may have {_LARGEST_MB} MB.")
    if data := await asyncio.to_thread(_plain_files, packed.stdout, name):
        unpacking = f"mkdir -p {folder} && cd {folder} && rm -rf -- {shlex.quote(name)} && tar -xof -"
        done = await verifiers._run(unpacking, data, COPY_SECONDS, 1024, ROOT)
        if done.returncode:
            raise FailedPreconditionError(f"{artifact.source} cannot be copied: {done.stderr.decode(errors='replace')}")


def _plain_files(packed: bytes, name: str) -> bytes:
    """The agent may have replaced tar, so nothing passes that could lead out of the artifact. Empty for nothing."""
    buffer = io.BytesIO()
    try:
        with (
            tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as given,
            tarfile.open(fileobj=buffer, mode="w") as tar,
        ):
            for member in given:
                parts = PurePosixPath(member.name).parts
                if parts[:1] != (name,) or ".." in parts or member.issparse():
                    continue
                entry = tarfile.TarInfo("/".join(parts))
                entry.mode, entry.mtime = member.mode & 0o777, member.mtime
                if member.isdir() or (member.issym() and len(parts) > 1 and _leads_down(member.linkname)):
                    entry.type, entry.linkname = member.type, member.linkname
                    tar.addfile(entry)
                elif member.isfile():
                    entry.size = member.size
                    tar.addfile(entry, given.extractfile(member))
                elif member.islnk() and PurePosixPath(member.linkname).parts[:1] == (name,):
                    entry.type, entry.linkname = member.type, posixpath.normpath(member.linkname)
                    if _leads_down(member.linkname):
                        tar.addfile(entry)
            if not tar.getmembers():
                return b""
    except tarfile.TarError:
        return b""
    return buffer.getvalue()


def _leads_down(target: str) -> bool:
    return not target.startswith("/") and ".." not in target.split("/")
