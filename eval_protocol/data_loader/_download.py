"""A dataset at a URL is fetched once per process, since a run reads its data twice."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import httpx

from eval_protocol._secrets import scrub
from eval_protocol.data_loader._faults import Fault

_TIMEOUT_SECONDS = 60


@cache
def download(url: str) -> Path:
    folder = tempfile.mkdtemp(prefix="eval-protocol-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder, "dataset")
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as response:
            if not response.is_success:
                raise Fault(f"the server answered {response.status_code} {response.reason_phrase}")
            with path.open("wb") as file:
                file.writelines(response.iter_bytes())
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Fault(f"the download failed: {scrub(str(error)) or type(error).__name__}") from None
    return path
