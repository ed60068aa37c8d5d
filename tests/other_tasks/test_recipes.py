import pytest

from tests.support.agents import run_cut_off
from tests.support.side_envs import side_python

pytestmark = pytest.mark.real


def test_recipes_give_their_libraries_own_scores(tmp_path):
    run_cut_off(side_python("other-tasks"), ["tests/other_tasks/recipe_cases.py"], tmp_path)
