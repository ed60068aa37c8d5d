"""Whether a host is this machine, and whether it is reached without a proxy."""

import contextlib
import ipaddress


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_in_a_no_proxy_range(host: str) -> bool:
    """`NO_PROXY=10.0.0.0/8`. curl, requests and the providers' SDKs read a range there, and urllib does not."""
    from urllib.request import getproxies

    for entry in getproxies().get("no", "").split(","):
        with contextlib.suppress(ValueError):  # Either may be a name.
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False
