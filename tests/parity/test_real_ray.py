import pytest

from tests.ray.test_real_cluster import run_pytest
from tests.support.side_envs import ROOT

pytestmark = pytest.mark.real


def test_ray_gives_the_same_rows(tmp_path):
    assert "through_ray" in run_pytest(tmp_path, ROOT, "-rp", "tests/parity/test_same_rows.py")
