import gc
import os

import pytest

from eval_protocol import _secrets
from tests.support.model_server import ModelServer

# pytester gives its tests an empty home folder, where the model would be downloaded again.
os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
# Set before anything imports the packages that read them.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    GRADIO_ANALYTICS_ENABLED="False",
    DO_NOT_TRACK="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    RAY_USAGE_STATS_ENABLED="0",
    TOKENIZERS_PARALLELISM="false",
)
# The side environments are compiled as they are used, by the first process that imports a module.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Folders with long tests go first, so that short ones are left to even out the workers at the end.
_FIRST = ["training", "pytest", "policies", "ray", "parity", "faults", "agents", "sandboxes", "plugin"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under `--dist loadgroup`, a worker gets a whole file at a time, or every test that needs the vLLM server."""
    if getattr(config.option, "loadgroup", False):
        places = {folder: place for place, folder in enumerate(_FIRST)}
        items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))
        for item in items:
            file = f"{item.path.parent.name}.{item.path.stem}"
            item.add_marker(pytest.mark.xdist_group("vllm" if "vllm_server" in item.fixturenames else file))


@pytest.fixture(autouse=True)
def db_path(tmp_path_factory, monkeypatch):
    """Every test gets its own store, and never touches the developer's."""
    folder = tmp_path_factory.mktemp("store")
    monkeypatch.setenv("EP_DB_PATH", str(folder / "rollouts.db"))
    monkeypatch.setenv("EP_OUTPUT_DIR", str(folder))
    monkeypatch.setenv("EP_DISABLE_AUTO_BROWSER", "1")
    return folder / "rollouts.db"


@pytest.fixture(autouse=True)
def _secrets_are_forgotten(monkeypatch):
    """A process remembers the keys that it has seen, and one test's made-up key may be another's plain word."""
    for name in ("_known", "_suspected"):
        monkeypatch.setattr(_secrets, name, getattr(_secrets, name))


@pytest.fixture
def model_server():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="session")
def vllm_server(tmp_path_factory):
    """SmolLM2 on a real vLLM, started once for all the `real` tests that ask for it."""
    from tests.support.vllm_server import start_vllm

    with start_vllm(tmp_path_factory.mktemp("vllm")) as server:
        yield server


def pytest_collection_finish():
    """The modules that tests import are here to stay, and every full collection would go through them all."""
    gc.freeze()
