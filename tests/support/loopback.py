"""Keeping components that listen everywhere, or probe outside addresses, on this machine."""

import socket


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def loopback_only(command):
    """`command`, to be run in a new network namespace that has nothing but loopback. Needs Linux and iproute2."""
    return [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
        *map(str, command),
    ]
