"""The extra virtual environments that `make test-real` builds from requirements/NAME.txt."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def side_python(name):
    """That environment's interpreter. A missing one fails the test, so that a real suite never skips silently."""
    folder = ROOT / ".venvs" / name
    if not (folder / ".ready").exists():
        pytest.fail(f"The {name} environment is missing. Run: make .venvs/{name}/.ready", pytrace=False)
    return str(folder / "bin" / "python")
