"""Playing and scoring rows. pytest, the commands, Ray and training only feed it."""

from eval_protocol._engine._breaker import Breaker
from eval_protocol._engine._cache import ReplyCache
from eval_protocol._engine._caller import Caller, result_of
from eval_protocol._engine._engine import Engine
from eval_protocol._engine._failures import describe, user_traceback
from eval_protocol._engine._jobs import Job, Lane, OwnPolicies
from eval_protocol._engine._loops import on_rollout_loop, outside_the_loop, rollout_loop, run_blocking, running_loop
from eval_protocol._engine._pipeline import Pipeline, RunStoppedError
from eval_protocol._engine._scoring import PYTEST_OUTCOMES, Scorer
from eval_protocol._engine._tasks import all_or_none, being_cancelled, cancel
from eval_protocol._engine._track import Track

__all__ = [
    "PYTEST_OUTCOMES",
    "Breaker",
    "Caller",
    "Engine",
    "Job",
    "Lane",
    "OwnPolicies",
    "Pipeline",
    "ReplyCache",
    "RunStoppedError",
    "Scorer",
    "Track",
    "all_or_none",
    "being_cancelled",
    "cancel",
    "describe",
    "on_rollout_loop",
    "outside_the_loop",
    "result_of",
    "rollout_loop",
    "run_blocking",
    "running_loop",
    "user_traceback",
]
