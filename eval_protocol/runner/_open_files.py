"""Each request in flight holds a socket, and macOS allows a process only 256 files unless it asks for more."""

import inspect
import sys
from collections.abc import Sequence
from contextlib import suppress

from eval_protocol._engine import Track
from eval_protocol._spec import Evaluation, override

# For the store, the dataset, pytest and the user's own.
_SPARE = 64
# An episode may hold its environment, a tool's process and a customer's model too.
_ASKED_FOR_EACH = 8
_MOST_ON_MACOS = 10_240


def within_file_limit(evaluation: Evaluation, tracks: Sequence[Track]) -> Evaluation:
    """Raise the limit as far as the run may need. Where that is not allowed, run fewer at once, and say so."""
    if sys.platform == "win32":
        return evaluation
    rows = sum(track.experiment.total or 0 for track in tracks)
    rollouts = min(evaluation.max_concurrent_rollouts, rows)
    scorers = min(evaluation.max_concurrent_evaluations, rows) * inspect.iscoroutinefunction(evaluation.function)
    limit = _raise_limit(_SPARE + _ASKED_FOR_EACH * (rollouts + scorers))
    if rollouts + scorers <= (room := max(limit - _SPARE, 2)):
        return evaluation
    share = room / (rollouts + scorers)
    fewer = max(int(rollouts * share), 1)
    note = (
        f"At most {fewer:,} rollouts ran at once, since this process may have {limit:,} open files. Raise `ulimit -n`."
    )
    tracks[0].notes.append(lambda: note)
    evaluations = max(int(scorers * share), 1) if scorers else evaluation.max_concurrent_evaluations
    return override(evaluation, max_concurrent_rollouts=fewer, max_concurrent_evaluations=evaluations)


def _raise_limit(wanted: int) -> int:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    most = _MOST_ON_MACOS if hard == resource.RLIM_INFINITY else hard
    if soft < min(wanted, most):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, most), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
