"""Sequences that go through the model together, padded on the left. They leave as they end, and others can join."""

import inspect
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies._local.sequence import Sequence


class Batch:
    def __init__(self, model: Any, sequences: list[Sequence]) -> None:
        """Reads the prompts, and samples each one's first token. A prompt with images comes alone."""
        self.sequences = sequences
        self._model = model
        self._cache: Any = None
        self._images = sequences[0].request.image_inputs
        unwrapped = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._accepted = inspect.signature(unwrapped.forward).parameters
        prompts = [sequence.request.prompt_ids for sequence in sequences]
        width = max(map(len, prompts))
        self._mask = self._tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
        images = {name: self._on_device(value) for name, value in (self._images or {}).items()}
        self._advance(self._tensor([prompt[:1] * (width - len(prompt)) + prompt for prompt in prompts]), images)

    @property
    def can_merge(self) -> bool:
        """Sliding windows and recurrent layers hold state that cannot be padded afterwards."""
        plain = type(self._cache) is DynamicCache and all(type(layer) is DynamicLayer for layer in self._cache.layers)
        return plain and not self._images

    @property
    def _attends(self) -> bool:
        """False once a purely recurrent model has read its prompts. It would misread a mask that covers the past."""
        return not hasattr(self._cache, "layers") or any(hasattr(layer, "keys") for layer in self._cache.layers)

    def step(self) -> None:
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        self._advance(self._tensor([sequence.sampled.ids[-1:] for sequence in self.sequences]), {})

    def drop_ended(self) -> None:
        rows = [row for row, sequence in enumerate(self.sequences) if not sequence.ended]
        if 0 < len(rows) < len(self.sequences):
            self._cache.reorder_cache(self._tensor(rows))
            self._mask = self._mask[rows]
            if self.can_merge:
                self._set_width(int(self._mask.sum(1).max()))
        self.sequences = [self.sequences[row] for row in rows]

    def merge(self, other: "Batch") -> None:
        width = max(self._mask.shape[1], other._mask.shape[1])
        self._set_width(width)
        other._set_width(width)
        for mine, theirs in zip(self._cache.layers, other._cache.layers, strict=True):
            mine.keys, mine.values = torch.cat([mine.keys, theirs.keys]), torch.cat([mine.values, theirs.values])
        self._mask = torch.cat([self._mask, other._mask])
        self.sequences = self.sequences + other.sequences

    def _set_width(self, width: int) -> None:
        """Adds padding on the left or, since padding can be negative, removes it."""
        if extra := width - self._mask.shape[1]:
            pad = torch.nn.functional.pad
            self._mask = pad(self._mask, (extra, 0))
            for layer in self._cache.layers:
                layer.keys, layer.values = pad(layer.keys, (0, 0, extra, 0)), pad(layer.values, (0, 0, extra, 0))

    def _advance(self, ids: Any, images: dict[str, Any]) -> None:
        optional: dict[str, Any] = {"logits_to_keep": 1}
        # A prompt with images has no padding, and some models number its tokens in their own way.
        if not self._images:
            optional["position_ids"] = (self._mask.cumsum(1) - 1).clamp_min(0)[:, -ids.shape[1] :]
        options = {name: value for name, value in optional.items() if name in self._accepted} | images
        if not self._images and self._attends:
            options["attention_mask"] = self._mask
        # transformers renamed this argument during version 5.
        options["cache" if "cache" in self._accepted else "past_key_values"] = self._cache
        output = self._model(input_ids=ids, use_cache=True, **options)
        self._cache = next((output[name] for name in ("cache", "past_key_values") if name in output), None)
        if self._cache is None:
            raise ConfigurationError(f"{type(self._model).__name__} keeps no key-value cache, so it cannot be sampled.")
        self._sample(output.logits[:, -1].float())

    def _sample(self, logits: Any) -> None:
        temperatures = logits.new_tensor([[sequence.temperature] for sequence in self.sequences])
        logprobs = (logits / temperatures).log_softmax(-1)
        tokens = torch.stack([sequence.choose(row) for sequence, row in zip(self.sequences, logits, strict=True)])
        chosen = logprobs.gather(1, tokens[:, None])[:, 0]
        for sequence, *result in zip(self.sequences, tokens.tolist(), chosen.tolist(), logprobs, strict=True):
            sequence.accept(*result)

    def _tensor(self, values: list[Any]) -> Any:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)

    def _on_device(self, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        return value.to(self._model.device, self._model.dtype if value.is_floating_point() else value.dtype)
