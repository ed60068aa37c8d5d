"""The quickstart, on the real model and with no key."""

import pytest

from examples.quickstart.test_capitals import test_capitals  # noqa: F401

pytestmark = pytest.mark.real
