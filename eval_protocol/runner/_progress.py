"""One live line under the cursor while a case runs. Anything but a terminal gets nothing."""

import os
import threading
import time
from collections.abc import Sequence
from typing import TextIO

from eval_protocol._engine import Track
from eval_protocol._reports import duration_text
from eval_protocol._results import ExperimentResult
from eval_protocol.runner._budget import spending_text
from eval_protocol.runner._case_run import Observer

_REFRESH_SECONDS = 0.2
_BAR_WIDTH = 20
# Make room below, save the cursor, write on the next line and go back, so that pytest's own line stays as it is.
_BELOW = "\x1bD\x1bM\x1b7\x1bE{}\x1b[K\x1b8"


class ProgressLine(Observer):
    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream if stream and stream.isatty() and os.environ.get("TERM") != "dumb" else None
        self._done = threading.Event()
        self._painter: threading.Thread | None = None

    def started(self, tracks: Sequence[Track]) -> None:
        if self._stream is not None:
            self._painter = threading.Thread(target=self._paint, args=(self._stream, tracks), daemon=True)
            self._painter.start()

    def finished(self, results: Sequence[ExperimentResult]) -> None:
        self._done.set()
        if self._painter is not None:
            self._painter.join()

    def _paint(self, stream: TextIO, tracks: Sequence[Track]) -> None:
        while not self._done.wait(_REFRESH_SECONDS):
            width = os.get_terminal_size(stream.fileno()).columns or 80
            print(_BELOW.format(progress_text(tracks)[: width - 1]), end="", file=stream, flush=True)
        print(_BELOW.format(""), end="", file=stream, flush=True)


def progress_text(tracks: Sequence[Track]) -> str:
    total = sum(track.experiment.total or 0 for track in tracks)
    scored = [track.tally.outcomes["scored"] for track in tracks]
    done = sum(sum(track.tally.outcomes.copy().values()) for track in tracks)
    errors = sum(track.tally.outcomes["error"] for track in tracks)
    elapsed = time.monotonic() - tracks[0].started
    means = [f"{track.tally.score_sum / n:.3f}" if n else "-" for track, n in zip(tracks, scored, strict=True)]
    filled = _BAR_WIDTH * done // max(total, 1)
    parts = [f"[{'#' * filled:{_BAR_WIDTH}}] {done:,}/{total:,}", f"score {' / '.join(means)}", f"errors {errors:,}"]
    if tracks[0].meter and (spending := spending_text(tracks[0].meter)):
        parts.append(spending)
    worked = done - sum(track.reused for track in tracks)
    parts.append(f"{duration_text(elapsed * (total - done) / worked)} left" if worked > 0 else duration_text(elapsed))
    return "  " + "   ".join(parts)
