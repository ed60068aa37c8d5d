"""One request while it is being sampled: what it has so far, what bends its next token, and when it has ended."""

import hashlib
import math
import os
from collections.abc import Collection
from typing import Any

import numpy
import torch

from eval_protocol.exceptions import FailedPreconditionError, InternalError
from eval_protocol.policies._local.settings import Sampled, SampleRequest

# Dividing logits by less than this overflows, and the result would be the likeliest token anyway.
_COLDEST = 1e-5


class Sequence:
    def __init__(
        self, request: SampleRequest, *, max_tokens: int, end_ids: Collection[int], tokenizer: Any, matcher: Any
    ) -> None:
        self.request = request
        self.sampled = Sampled()
        self.error: Exception | None = None
        self.abandoned = False
        self._settings = settings = request.settings
        self.context = list(request.prompt_ids)
        """The prompt, and what has been sampled."""
        self.greedy = settings.temperature < _COLDEST
        self.temperature = 1.0 if self.greedy else settings.temperature
        penalties = settings.repetition_penalty != 1 or settings.presence_penalty or settings.frequency_penalty
        self.adjusts = bool(penalties or settings.logit_bias or matcher is not None)
        self._max_tokens = max_tokens
        self._end_ids = end_ids
        self._tokenizer = tokenizer
        self._matcher = matcher
        self._generator: Any = None
        self._waits: Any = None

    @property
    def ended(self) -> bool:
        return self.abandoned or self.error is not None or self.sampled.finish_reason is not None

    @property
    def tokens_left(self) -> int:
        return self._max_tokens - len(self.sampled.ids)

    def adjusted(self, logits: Any) -> Any:
        """After penalties, biases and the constraint."""
        logits = self._penalized(logits)
        if self._matcher is None:
            return logits
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        return logits.masked_fill(allowed[: len(logits)].to(logits.device) == 0, -math.inf)

    def waits(self, count: int) -> Any:
        """The random numbers for the next token. A step that has to be made again gets the same ones."""
        if self._generator is None:
            # The prompt goes into the seed, or every question of an eval would share its luck.
            seed = self._settings.seed
            source = os.urandom(16) if seed is None else repr((seed, self.request.prompt_ids)).encode()
            self._generator = numpy.random.default_rng(int.from_bytes(hashlib.sha256(source).digest()))
        if self._waits is None:
            self._waits = self._generator.standard_exponential(count, dtype=numpy.float32)
        return self._waits

    def accept(self, token: int, logprob: float, all_logprobs: Any) -> None:
        if not math.isfinite(logprob):
            self.error = InternalError('The model\'s logits are not finite. Check its weights, or try dtype="float32".')
            return
        if self._matcher is not None and not self._matcher.consume_token(token):
            problem = self._matcher.get_error().partition("\n")[0]
            self.error = FailedPreconditionError(f"The constraint could not be kept: {problem}")
            return
        self._waits = None
        self.context.append(token)
        self.sampled.ids.append(token)
        self.sampled.logprobs.append(logprob)
        if self._settings.top_logprobs:
            values, ids = all_logprobs.topk(self._settings.top_logprobs)
            self.sampled.top_logprobs.append(dict(zip(ids.tolist(), values.tolist(), strict=True)))
        if token in self._end_ids or self._reached_stop_string():
            self.sampled.finish_reason = "stop"
        elif self.tokens_left <= 0:
            self.sampled.finish_reason = "length"

    def _penalized(self, logits: Any) -> Any:
        settings = self._settings
        if settings.repetition_penalty != 1:
            seen = torch.tensor(self.context, device=logits.device).unique()
            scores, penalty = logits[seen], settings.repetition_penalty
            logits = logits.index_put((seen,), torch.where(scores > 0, scores / penalty, scores * penalty))
        if (settings.presence_penalty or settings.frequency_penalty) and self.sampled.ids:
            counts = torch.tensor(self.sampled.ids, device=logits.device).bincount(minlength=len(logits))
            logits = logits - settings.frequency_penalty * counts - settings.presence_penalty * (counts > 0)
        if settings.logit_bias:
            ids = torch.tensor(list(settings.logit_bias), device=logits.device)
            logits = logits.index_add(0, ids, logits.new_tensor(list(settings.logit_bias.values())))
        return logits

    def _reached_stop_string(self) -> bool:
        if not self._settings.stop:
            return False
        # A token holds at least a byte, so this many cover any stop string that has just been completed.
        window = max(len(stop.encode()) for stop in self._settings.stop) + 1
        tail = self._tokenizer.decode(self.sampled.ids[-window:], clean_up_tokenization_spaces=False)
        return any(stop in tail for stop in self._settings.stop)
