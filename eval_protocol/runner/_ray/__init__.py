"""Rollouts and pointwise scoring on a Ray cluster.

The pipeline stays on the driver, with a processor and a scorer that hand each attempt to a worker. Ids, retries, the
breaker and the store therefore work as they do without Ray.
"""

from eval_protocol.runner._ray._proxies import move_to_ray

__all__ = ["move_to_ray"]
