"""These tests run on threads. test_real_cluster.py runs some again on two Ray nodes, in a network namespace."""

import os
from collections import deque

import pytest

from eval_protocol.runner import Settings
from eval_protocol.runner._ray._cluster import Cluster
from tests.ray.threads import ThreadCluster


@pytest.fixture(scope="session")
def two_nodes():
    assert os.environ.get("IN_LOOPBACK_NAMESPACE"), "Run this through tests/ray/test_real_cluster.py."
    import ray
    from ray import cluster_utils

    node = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
    cluster = cluster_utils.Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    cluster.second_node = cluster.add_node(**node, resources={"second": 1})
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture(scope="session")
def lasting_workers(two_nodes):
    """The same cluster. A worker's process that has served a run to its end is kept, and imports torch only once."""
    start, idle = Cluster.start_worker, deque()

    class Lent:
        def __init__(self, cluster):
            # Both start together and take turns, so that neither is late for a run that needs two.
            while len(idle) + len(lent) < 2:
                idle.append(start(cluster))
            self.actor, self.has_ended = idle.popleft(), False
            lent.add(self)

        async def call(self, *arguments):
            problem = await self.actor.call(*arguments)
            self.has_ended = True
            return problem

        def kill(self):
            lent.remove(self)
            idle.append(self.actor) if self.has_ended else self.actor.kill()

    lent = set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cluster, "start_worker", lambda cluster: Lent(cluster))
        yield two_nodes


@pytest.fixture
def threads(monkeypatch):
    cluster = ThreadCluster()
    monkeypatch.setattr("eval_protocol.runner._ray._proxies.Cluster", lambda *_: cluster)
    return cluster


@pytest.fixture
def on_ray(request):
    """Makes the Settings of a run on the cluster."""
    real = os.environ.get("IN_LOOPBACK_NAMESPACE")
    cluster = request.getfixturevalue("two_nodes" if real else "threads")
    return lambda **more: Settings.from_env(ray=cluster.address if real else "head:6379", **more)
