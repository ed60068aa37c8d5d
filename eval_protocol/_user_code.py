"""Telling the user's files from ours, Python's and installed packages'."""

import sysconfig
from pathlib import Path

_NOT_USER_CODE = (
    str(Path(__file__).parent) + "/",
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    "<",
)


def is_user_code(file: str) -> bool:
    return not file.startswith(_NOT_USER_CODE)
