"""What the API answers with, beside the queries' own results. The page's TypeScript types are generated from these."""

from typing import Literal

from pydantic import Field

from eval_protocol._side_by_side import Rewording
from eval_protocol.dataset_logger.queries import Group
from eval_protocol.models import Experiment, Model


class ServerStatus(Model):
    status: Literal["ok"] = "ok"
    build_dir: str
    active_connections: int
    watch_paths: list[str] = Field(default_factory=list)
    db_path: str


class Count(Model):
    count: int


class RowText(Model):
    text: str


class Token(Model):
    id: int
    text: str | None
    sampled: bool
    logprob: float | None


class Tokens(Model):
    samples: list[list[Token]]
    in_loss: int | None = None
    """How many of the sampled tokens the trainer learned from, in all samples. None when no trainer has said."""
    masked: str | None = None
    """Why it learned from none."""
    note: str | None = None
    """Why there are no samples, or no text for their ids."""


class Comparison(Model):
    """B minus A, over the questions that both runs scored."""

    a: Experiment
    b: Experiment
    score_a: float
    score_b: float
    difference: float
    standard_error: float | None
    ci_low: float | None
    ci_high: float | None
    p_value: float
    detectable: float | None
    verdict: Literal["better", "worse", "inconclusive"]
    questions: int
    improved: int
    regressed: int
    broke: int
    """Questions that A scored, and that failed in B."""
    mended: int
    """Questions that B scored, and that failed in A."""
    wordings: list[Rewording]
    """How their prompts, and their long settings, differ."""
    changes: list[str]
    """How the two runs were set up differently."""
    warnings: list[str]


class Pair(Model):
    row_id: str
    a: Group
    b: Group


class PairPage(Model):
    pairs: list[Pair]
    more: bool
