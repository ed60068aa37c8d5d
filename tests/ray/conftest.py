"""These tests run on threads. test_real_cluster.py runs some again on two Ray nodes, in a network namespace."""

import os

import pytest

from eval_protocol.runner import Settings
from tests.ray.threads import ThreadCluster


@pytest.fixture(scope="session")
def two_nodes():
    assert os.environ.get("IN_LOOPBACK_NAMESPACE"), "Run this through tests/ray/test_real_cluster.py."
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    cluster.second_node = cluster.add_node(**node, resources={"second": 1})
    yield cluster
    ray.shutdown()
    cluster.shutdown()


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
