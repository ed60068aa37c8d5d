"""Batched sampling from any causal model, with each request's own settings. Synchronous, and for one thread."""

import functools
import json
from collections import deque
from collections.abc import Iterable
from typing import Any

import torch

from eval_protocol._optional import require
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError, ContextLengthError
from eval_protocol.policies._local.batch import Batch
from eval_protocol.policies._local.sequence import Sequence
from eval_protocol.policies._local.settings import Sampled, SampleRequest
from eval_protocol.policies._local.template import ChatTemplate

_PROMPT_TOKENS_AT_ONCE = 2048
_CONTEXT_WHEN_UNSTATED = 8192
# Free whitespace lets a small model pad its JSON until the tokens run out.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Sampler:
    """Call `sample`, or `add` requests at any time and call `step` while `busy`."""

    def __init__(self, model: Any, tokenizer: Any, *, processor: Any = None, max_batch_size: int = 32) -> None:
        self.max_batch_size = max_batch_size
        self._model = model
        self._tokenizer = tokenizer
        config = model.config.get_text_config()
        self._vocabulary_size: int = config.vocab_size
        self.context_length: int = getattr(config, "max_position_embeddings", None) or _CONTEXT_WHEN_UNSTATED
        self.end_ids = _end_ids(model, tokenizer, processor)
        self._waiting: deque[Sequence] = deque()
        self._batch: Batch | None = None

    def sample(self, requests: Iterable[SampleRequest]) -> list[Sampled | Exception]:
        """Each request's result, or what went wrong in sampling it, in order. The model is in eval mode meanwhile."""
        modes = [(module, module.training) for module in self._model.modules()]
        self._model.eval()
        try:
            sequences = [self.add(request) for request in requests]
            while self.busy:
                self.step()
        finally:
            self.clear()
            for module, training in modes:
                module.training = training
        return [sequence.error or sequence.sampled for sequence in sequences]

    def add(self, request: SampleRequest) -> Sequence:
        length = len(request.prompt_ids)
        if length >= self.context_length:
            raise ContextLengthError(
                f"The prompt has {length} tokens, and the model's context holds {self.context_length}.", permanent=True
            )
        for token in (*request.prompt_ids, *request.settings.logit_bias):
            if not 0 <= token < self._vocabulary_size:
                raise ConfigurationError(f"Token {token} is outside the model's {self._vocabulary_size} tokens.")
        room = self.context_length - length
        sequence = Sequence(
            request,
            max_tokens=min(request.settings.max_tokens or room, room),
            end_ids=self.end_ids,
            tokenizer=self._tokenizer,
            matcher=request.constraint and self._matcher(request.constraint),
        )
        self._waiting.append(sequence)
        return sequence

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._batch)

    def step(self) -> None:
        """One pass through the model: the prompts of those that can join, or else everyone's next token."""
        with torch.no_grad():
            if self._batch:
                self._batch = _without_ended(self._batch)
            if joining := self._take_joining():
                newcomers = _without_ended(Batch(self._model, joining))
                if self._batch and newcomers:
                    self._batch.merge(newcomers)
                self._batch = self._batch or newcomers
            elif self._batch:
                self._batch.step()
                self._batch = _without_ended(self._batch)

    def clear(self) -> None:
        self._waiting.clear()
        self._batch = None

    def _take_joining(self) -> list[Sequence]:
        if self._batch and not self._batch.can_merge:
            return []
        room = self.max_batch_size - (len(self._batch.sequences) if self._batch else 0)
        joining: list[Sequence] = []
        width = 0
        while self._waiting and len(joining) < room:
            first = self._waiting[0]
            if first.abandoned:
                self._waiting.popleft()
                continue
            if first.request.image_inputs:
                return joining if joining or self._batch else [self._waiting.popleft()]
            width = max(width, len(first.request.prompt_ids))
            if joining and self._can_merge and width * (len(joining) + 1) > _PROMPT_TOKENS_AT_ONCE:
                break
            joining.append(self._waiting.popleft())
        return joining

    @functools.cached_property
    def _can_merge(self) -> bool:
        """Whether a batch can be filled a few prompts at a time, which takes less memory and less padding."""
        probe = Sequence(SampleRequest([0]), max_tokens=1, end_ids=(), tokenizer=None, matcher=None)
        return Batch(self._model, [probe]).can_merge

    def _matcher(self, constraint: Constraint) -> Any:
        matchers = require("llguidance", purpose="Constrained decoding", install="llguidance").LLMatcher
        if constraint.regex is not None:
            grammar = matchers.grammar_from_regex(constraint.regex)
        else:
            grammar = matchers.grammar_from_json_schema(json.dumps(constraint.json_schema), defaults=_JSON_STYLE)
        matcher = matchers(self._grammar_tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ConfigurationError(f"llguidance cannot enforce this constraint: {matcher.get_error()}")
        return matcher

    @functools.cached_property
    def _grammar_tokenizer(self) -> Any:
        from llguidance.hf import from_tokenizer

        size = max(self._vocabulary_size, len(self._tokenizer))
        return from_tokenizer(self._tokenizer, n_vocab=size, eos_token=self.end_ids)


def _without_ended(batch: Batch) -> Batch | None:
    batch.drop_ended()
    return batch if batch.sequences else None


def _end_ids(model: Any, tokenizer: Any, processor: Any) -> list[int]:
    listed = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    ids = [tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
    # A base model's EOS is often not the token that its template ends a turn with.
    if (processor or tokenizer).chat_template:
        ids.append(ChatTemplate(tokenizer, processor=processor).end_of_turn_id())
    return [token for token in dict.fromkeys(ids) if token is not None]
