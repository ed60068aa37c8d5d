"""Batched sampling from any causal model, with each request's own settings. Synchronous, and for one thread."""

import contextlib
import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from eval_protocol._optional import require
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError, ContextLengthError
from eval_protocol.policies._local.batch import Network
from eval_protocol.policies._local.memory import room_on
from eval_protocol.policies._local.scheduler import Scheduler
from eval_protocol.policies._local.sequence import Sequence
from eval_protocol.policies._local.settings import Sampled, SampleRequest
from eval_protocol.policies._local.template import ChatTemplate

_MOST_AT_ONCE = 512
_CONTEXT_WHEN_UNSTATED = 8192
# Free whitespace lets a small model pad its JSON until the tokens run out.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Sampler:
    """Call `sample`, or `add` requests at any time and call `step` while `busy`."""

    def __init__(self, model: Any, tokenizer: Any, *, processor: Any = None, max_batch_size: int | None = None) -> None:
        self._max_batch_size = max_batch_size or _MOST_AT_ONCE
        self._model = model
        self._tokenizer = tokenizer
        config = model.config.get_text_config()
        self._vocabulary_size: int = config.vocab_size
        self.context_length: int = getattr(config, "max_position_embeddings", None) or _CONTEXT_WHEN_UNSTATED
        self.end_ids = _end_ids(model, tokenizer, processor)
        self._added: list[Sequence] = []
        self._scheduler: Scheduler | None = None
        self._remembers = False

    @contextlib.contextmanager
    def same_weights(self) -> Iterator[None]:
        """Inside, what one call of `sample` has read serves the next."""
        before, self._remembers = self._remembers, True
        try:
            yield
        finally:
            self._remembers = before
            if not before:
                self._scheduler = None

    def sample(self, requests: Iterable[SampleRequest]) -> list[Sampled | Exception]:
        """Each request's result, or what went wrong in sampling it, in order. The model is in eval mode meanwhile."""
        modes = [(module, module.training) for module in self._model.modules()]
        self._model.eval()
        try:
            with self.same_weights():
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
        self._added.append(sequence)
        return sequence

    @property
    def busy(self) -> bool:
        return bool(self._added or (self._scheduler and self._scheduler.busy))

    def step(self) -> None:
        """Read the prompts of those that can join, or else give everyone a token."""
        with torch.no_grad(), _without_cudnn_attention():
            if self._scheduler is None:
                room = room_on(self._model.device)
                self._scheduler = Scheduler(Network(self._model), self._vocabulary_size, self._max_batch_size, room)
            added, self._added = self._added, []
            for sequence in added:
                self._scheduler.add(sequence)
            self._scheduler.step()

    def clear(self) -> None:
        self._added = []
        if self._scheduler:
            self._scheduler.clear()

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


@contextlib.contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """On a GPU it was half as fast as the other kernels at sampling, where every step has a new shape."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def _end_ids(model: Any, tokenizer: Any, processor: Any) -> list[int]:
    listed = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    ids = [tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
    # A base model's EOS is often not the token that its template ends a turn with.
    if (processor or tokenizer).chat_template:
        ids.append(ChatTemplate(tokenizer, processor=processor).end_of_turn_id())
    return [token for token in dict.fromkeys(ids) if token is not None]
