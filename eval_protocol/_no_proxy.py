"""`NO_PROXY=10.0.0.0/8`. curl, requests and the providers' SDKs read a range there, and urllib does not."""

import contextlib
import ipaddress
from urllib.request import getproxies


def is_in_a_no_proxy_range(host: str) -> bool:
    for entry in getproxies().get("no", "").split(","):
        with contextlib.suppress(ValueError):  # Either may be a name.
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False
