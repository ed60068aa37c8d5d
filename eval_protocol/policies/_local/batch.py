"""Sequences that go through the model together, padded on the left. They leave as they end, and others can join."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies._local.cache import PlainCache, is_plain, new_packed, tensors_of, unpacked
from eval_protocol.policies._local.choice import advance
from eval_protocol.policies._local.prefixes import Prefix, Prefixes
from eval_protocol.policies._local.sequence import Sequence

# Each layer is copied once for this many tokens, and not once for each row. More at once would take more memory.
_TOKENS_PACKED_AT_ONCE = 1024


class Network:
    """A model, with what one trial token has shown of its cache."""

    def __init__(self, model: Any) -> None:
        self._model = model
        unwrapped = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._accepted = inspect.signature(unwrapped.forward).parameters
        _, self.trial_cache = self.run(self.tensor([[0]]), self.tensor([[1]]), None)
        self.is_plain = is_plain(self.trial_cache)
        self.token_bytes: int = sum(tensor.nbytes for tensor in tensors_of(self.trial_cache))

    def run(self, ids: Any, mask: Any, cache: Any, images: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
        """The last position's logits, and the cache. With `images`, even none, there is no padding."""
        optional: dict[str, Any] = {"logits_to_keep": 1}
        # Some models number the tokens of a prompt with images in their own way.
        if images is None:
            optional["position_ids"] = (mask.cumsum(1) - 1).clamp_min(0)[:, -ids.shape[1] :]
        options = {name: value for name, value in optional.items() if name in self._accepted}
        options |= {name: self._on_device(value) for name, value in (images or {}).items()}
        # Once a purely recurrent model has read its prompts, it would misread a mask that covers the past.
        attends = not hasattr(cache, "layers") or any(hasattr(layer, "keys") for layer in cache.layers)
        if images is None and attends:
            options["attention_mask"] = mask
        # transformers renamed this argument during version 5.
        options["cache" if "cache" in self._accepted else "past_key_values"] = cache
        output = self._model(input_ids=ids, use_cache=True, **options)
        cache = next((output[name] for name in ("cache", "past_key_values") if name in output), None)
        if cache is None:
            raise ConfigurationError(f"{type(self._model).__name__} keeps no key-value cache, so it cannot be sampled.")
        return output.logits[:, -1].float(), cache

    def tensor(self, values: list[Any]) -> Any:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)

    def _on_device(self, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        return value.to(self._model.device, self._model.dtype if value.is_floating_point() else value.dtype)


class Batch:
    def __init__(self, network: Network, sequences: list[Sequence], prefixes: Prefixes) -> None:
        """Reads each different context once, and samples everyone's next token. One with images comes alone."""
        self.sequences = sequences
        self.has_stepped = False
        self._network = network
        self.has_images = bool(images := sequences[0].request.image_inputs or None)
        places: dict[tuple[int, ...], int] = {}
        rows = [places.setdefault(tuple(sequence.context), len(places)) for sequence in sequences]
        contexts = list(map(list, places))
        width = max(map(len, contexts))
        found = [(None, 0) if images else prefixes.find(ids) for ids in contexts]
        # Everyone reads as many tokens as the one who knows least, so that padding stays on the left.
        known = width - max(len(ids) - count for ids, (_, count) in zip(contexts, found, strict=True))
        pads = [width - len(ids) for ids in contexts]
        cache = self._recalled([prefix for prefix, _ in found], pads, known) if known else None
        self._mask = network.tensor([[0] * pad + [1] * (width - pad) for pad in pads])
        unread = network.tensor([(ids[:1] * pad + ids)[known:] for ids, pad in zip(contexts, pads, strict=True)])
        logits, self._cache = network.run(unread, self._mask, cache, images)
        if len(contexts) < len(sequences):
            self._cache.reorder_cache(repeats := network.tensor(rows))
            logits, self._mask = logits[repeats], self._mask[repeats]
        self._plain = PlainCache(self._cache, tensors_of(self._cache)) if network.is_plain and not images else None
        self._cache = self._plain.for_model if self._plain else self._cache
        advance(sequences, logits)

    def _recalled(self, prefixes: list[Prefix | None], pads: list[int], known: int) -> Any:
        like = tensors_of(self._network.trial_cache)
        tensors = [one.new_empty(len(pads), one.shape[1], known, one.shape[3]) for one in like]
        for rows in _in_pieces(list(range(len(pads))), known):
            packed = new_packed(like, len(rows), known)
            for place, row in enumerate(rows):
                if (prefix := prefixes[row]) is not None and pads[row] < known:
                    packed[place, pads[row] :] = prefix.tensor[: known - pads[row]]
            for tensor, part in zip(tensors, unpacked(packed, like), strict=True):
                tensor[rows[0] : rows[-1] + 1].copy_(part)
        return PlainCache(self._network.trial_cache, tensors).for_model

    @property
    def can_merge(self) -> bool:
        return self._plain is not None

    @property
    def width(self) -> int:
        return int(self._mask.shape[1])

    def step(self) -> None:
        self.has_stepped = True
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        ids = self._network.tensor([sequence.context[-1:] for sequence in self.sequences])
        logits, self._cache = self._network.run(ids, self._mask, self._cache, {} if self.has_images else None)
        advance(self.sequences, logits)

    def remember_finished(self, prefixes: Prefixes) -> None:
        if self._plain is None:
            return
        finished = [row for row, sequence in enumerate(self.sequences) if sequence.sampled.finish_reason]
        for rows in _in_pieces(finished, self.width):
            reads = [self.sequences[row].context[:-1] for row in rows]
            for read, tensor in zip(reads, self._plain.packed(rows, max(map(len, reads))), strict=True):
                prefixes.add(Prefix(read, tensor if len(rows) == 1 else tensor[-len(read) :].clone()))

    def keep(self, staying: list[int]) -> None:
        """Let all but these rows go."""
        count = len(staying)
        if 0 < count < len(self.sequences):
            if self._plain:
                # The last rows take the places of those that leave, so that no other is copied.
                holes = sorted(set(range(count)) - set(staying))
                moves = list(zip(staying[count - len(holes) :], holes, strict=True))
                width = max(len(self.sequences[row].context) for row in staying) - 1
                self._plain.shrink(moves, count, width)
                sources = {target: source for source, target in moves}
                staying = [sources.get(row, row) for row in range(count)]
                self._mask = self._mask[:, -width:]
            else:
                self._cache.reorder_cache(self._network.tensor(staying))
            self._mask = self._mask[staying]
        self.sequences = [self.sequences[row] for row in staying]

    def merge(self, other: "Batch") -> None:
        assert self._plain and other._plain  # noqa: PT018
        self._plain.add_rows(other._plain)
        width = max(self.width, other.width)
        self._mask = torch.cat([torch.nn.functional.pad(b._mask, (width - b.width, 0)) for b in (self, other)])
        self.sequences = self.sequences + other.sequences


def _in_pieces(rows: list[int], width: int) -> list[list[int]]:
    size = max(1, _TOKENS_PACKED_AT_ONCE // width)
    return [rows[start : start + size] for start in range(0, len(rows), size)]
