"""Playing and scoring rows. pytest, the commands, Ray and training only feed it."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol._engine._attempts import Rollout, attempt, being_cancelled, roll_out
    from eval_protocol._engine._before_scoring import undo_scoring
    from eval_protocol._engine._cache import ReplyCache
    from eval_protocol._engine._caller import Caller, result_of
    from eval_protocol._engine._failures import describe, user_traceback
    from eval_protocol._engine._loops import on_rollout_loop, rollout_loop, run_blocking
    from eval_protocol._engine._pipeline import Pipeline, RunStoppedError, all_or_none, cancel
    from eval_protocol._engine._scoring import PYTEST_OUTCOMES, Scorer
    from eval_protocol._engine._track import Track

__all__ = [
    "PYTEST_OUTCOMES",
    "Caller",
    "Pipeline",
    "ReplyCache",
    "Rollout",
    "RunStoppedError",
    "Scorer",
    "Track",
    "all_or_none",
    "attempt",
    "being_cancelled",
    "cancel",
    "describe",
    "on_rollout_loop",
    "result_of",
    "roll_out",
    "rollout_loop",
    "run_blocking",
    "undo_scoring",
    "user_traceback",
]

export_lazily(__name__)
