"""Every call into Ray: connecting, and starting and ending actors."""

import atexit
import logging
import os
import shutil
import site
import socket
import sys
import tempfile
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eval_protocol._optional import require
from eval_protocol._secrets import scrub
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.runner._ray._mail import Hub, LostError
from eval_protocol.runner._ray._worker import Worker

_CONNECT_SECONDS = 10
_MOST_CALLS_AT_ONCE = 100_000
_our_address: str | None = None


def import_ray(module: str = "ray") -> Any:
    return require(module, purpose="--ep-ray", install="ray")


class Actor:
    """A process on the cluster. Whatever keeps a call from returning is a LostError."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    async def call(self, method: str, *arguments: Any) -> Any:
        try:
            reply: Awaitable[Any] = getattr(self._handle, method).remote(*arguments)
            return await reply
        except import_ray().exceptions.RayError as error:
            raise LostError(scrub(str(error))) from None

    def kill(self) -> None:
        import_ray().kill(self._handle)


class Cluster:
    def __init__(self, address: str, resources: Mapping[str, float]) -> None:
        self._ray = _connect(address)
        self._resources = {"CPU": 1, **resources}

    def room(self) -> int:
        """How many workers its present nodes could hold."""
        wanted = {name: amount for name, amount in self._resources.items() if amount} or {"CPU": 1}
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        return sum(int(min(node.get(name, 0) / amount for name, amount in wanted.items())) for node in nodes)

    def shortage(self) -> str:
        free, total = self._ray.available_resources(), self._ray.cluster_resources()
        return "; ".join(
            f"a worker needs {amount:g} {name}, and {free.get(name, 0):g} of {total.get(name, 0):g} are free"
            for name, amount in self._resources.items()
        )

    def start_hub(self) -> Actor:
        # Beside the driver, so that it outlives any other node.
        here = self._ray.get_runtime_context().get_node_id()
        strategy = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(here, soft=False)
        options = {"num_cpus": 0, "max_concurrency": _MOST_CALLS_AT_ONCE, "scheduling_strategy": strategy}
        return Actor(self._ray.remote(**options)(Hub).remote())

    def start_worker(self) -> Actor:
        custom = dict(self._resources)
        options = {"num_cpus": custom.pop("CPU"), "num_gpus": custom.pop("GPU", 0), "memory": custom.pop("memory", 0)}
        return Actor(self._ray.remote(**options, resources=custom, scheduling_strategy="SPREAD")(Worker).remote())

    def has_working_dir(self) -> bool:
        return bool(self._ray.get_runtime_context().runtime_env.get("working_dir"))


def _connect(address: str) -> Any:
    """The connection lasts as long as the process, so that a test suite starts Ray once."""
    global _our_address
    ray = import_ray()
    if ray.is_initialized():
        if address in ("auto", _our_address, ray.get_runtime_context().gcs_address):
            return ray
        raise ConfigurationError(
            f"--ep-ray is {address}, but this process is already connected to Ray at "
            f"{ray.get_runtime_context().gcs_address}. To use that connection, give --ep-ray auto."
        )
    if address == "local":
        with _kept_on_this_machine():
            ray.init(address="local", include_dashboard=False, logging_level=logging.ERROR)
    else:
        try:
            _check_reachable(address)
            ray.init(address=address, logging_level=logging.ERROR)
        except (OSError, RuntimeError) as error:
            raise ConfigurationError(
                f"--ep-ray: cannot connect to Ray at {address}: {error}. Give the HOST:PORT that `ray start --head` "
                "printed, or 'local'."
            ) from None
    _our_address = address
    return ray


def _check_reachable(address: str) -> None:
    """Ray would keep trying for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal() and int(port) < 2**16):
        raise ConfigurationError(
            f"--ep-ray is {scrub(address)!r}; use 'local', 'auto' or the head's HOST:PORT. "
            "Ray Client (ray://) is not supported, so run pytest on a node of the cluster."
        )
    socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()


@contextmanager
def _kept_on_this_machine() -> Iterator[None]:
    """Left alone, a new cluster listens on every interface, and finds its address by a socket to a public one.

    Even with usage statistics off it asks the cloud metadata services where it is, unless HOME holds a cluster file.
    Workers get the real HOME back with the rest of the driver's variables.
    """
    home = tempfile.mkdtemp(prefix="ep-ray-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "HOME": home,
        "USERPROFILE": home,
        "PYTHONUSERBASE": site.getuserbase(),
    }
    # Ray read the first of these when it was imported.
    vars(sys.modules["ray._private.ray_constants"])["ENABLE_RAY_CLUSTER"] = False
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
