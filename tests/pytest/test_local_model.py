"""The quickstart, on the real model and with no key."""

from examples.quickstart.test_capitals import test_capitals  # noqa: F401
