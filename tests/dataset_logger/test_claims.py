"""Only one of several resumes gets a run."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from eval_protocol.dataset_logger import SqliteEvaluationRowStore, claim_experiment
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import Experiment


@pytest.fixture
def seen(store):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    store.log_experiment(Experiment(experiment_id="killed", name="sums", status="running", pid=ended.pid))
    return store.get_experiment("killed")


def test_one_of_many_claims_succeeds_and_the_others_name_the_holder(store, seen):
    def claim(_):
        try:
            claim_experiment(SqliteEvaluationRowStore(store.db_path), seen, seen)
        except ConfigurationError as error:
            return str(error)

    store.mark_aborted()
    with ThreadPoolExecutor(4) as pool:
        refusals = [refusal for refusal in pool.map(claim, range(4)) if refusal]
    assert refusals == [f"Run killed cannot be resumed: process {os.getpid()} is still running it."] * 3
    assert store.get_experiment("killed").status == "running"


def test_a_run_that_was_finished_or_deleted_meanwhile_is_refused(store, seen):
    store.log_experiment(seen.model_copy(update={"status": "finished", "pid": 4321}))
    with pytest.raises(ConfigurationError, match=r"process 4321 on .* meanwhile"):
        claim_experiment(store, seen, seen)
    assert store.get_experiment("killed").status == "finished"
    store.delete_experiment("killed")
    with pytest.raises(ConfigurationError, match="deleted"):
        claim_experiment(store, seen, seen)


def test_a_run_left_by_another_host_is_taken_over(store):
    store.log_experiment(Experiment(experiment_id="far", name="sums", status="running", host="elsewhere"))
    seen = store.get_experiment("far")
    claim_experiment(store, seen, seen)
    assert store.get_experiment("far").host != "elsewhere"
