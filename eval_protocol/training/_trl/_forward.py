"""The logprobs of episodes that have several samples or images of their own, by TRL's forward pass on each sample."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.training._trl._handover import Part
from eval_protocol.training._trl._trainer import tokenizer_and_processor

# Logprobs and entropies have a value for each token. After them, newer versions of TRL give a mixture's routing loss.
_PER_TOKEN_RESULTS = 2


@dataclass(frozen=True, eq=False)
class _Input:
    part: Part
    pixels: Mapping[str, Any]

    @property
    def ids(self) -> list[int]:
        return self.part.sample.prompt_ids + self.part.sample.completion_ids

    @property
    def kind(self) -> tuple[object, ...]:
        """Inputs of one kind can be put in one batch."""
        return tuple((name, tuple(value.shape[1:])) for name, value in sorted(self.pixels.items()))


class Forward:
    def __init__(self, trainer: Any, trls: Callable[..., Any], model: Any, asked: Mapping[str, Any]) -> None:
        self._trainer = trainer
        self._trls = trls
        self._model = model
        self._accepted = inspect.signature(trls).parameters
        self._wanted = {name: value for name, value in asked.items() if name.startswith("compute_")}
        # transformers renamed this setting during version 5.
        options = (
            vars(trainer.args).get("activation_checkpointing_kwargs") or trainer.args.gradient_checkpointing_kwargs
        )
        # There each forward pass is a collective call, or a weight can be used in only one.
        self._is_one_pass = (
            trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled or (options or {}).get("use_reentrant")
        )

    def of(self, episodes: Sequence[Sequence[Part]], width: int, batch_size: int | None) -> tuple[Any, ...]:
        """As TRL's own function gives them: a line for each episode, which has its samples' completions in order."""
        size = batch_size or len(episodes)
        batches = [self._of_batch(episodes[start : start + size], width) for start in range(0, len(episodes), size)]
        return tuple(
            None if results[0] is None else torch.cat(results) if index < _PER_TOKEN_RESULTS else _mean(results)
            for index, results in enumerate(zip(*batches, strict=True))
        )

    def _of_batch(self, episodes: Sequence[Sequence[Part]], width: int) -> list[Any]:
        inputs = [[_input(part) for part in parts] for parts in episodes]
        *earlier, last = pieces = self._pieces([one for own in inputs for one in own], len(episodes))
        # Memory holds one piece at a time: the earlier ones are worked out again for the backward pass. They go round
        # the wrapper that averages gradients over processes, which must be called once, as in all the others.
        again = partial(self._run, self._trainer.accelerator.unwrap_model(self._model))
        results = [checkpoint(again, piece, use_reentrant=False) for piece in earlier] + [self._run(self._model, last)]
        places = {one: (number, row) for number, piece in enumerate(pieces) for row, one in enumerate(piece)}

        def lines(values: Sequence[Any]) -> Any:
            def completion(one: _Input) -> Any:
                number, row = places[one]
                return values[number][row, : len(one.part.sample.completion_ids)]

            joined = [torch.cat([completion(one) for one in own])[:width] for own in inputs]
            return torch.stack([torch.nn.functional.pad(line, (0, width - len(line))) for line in joined])

        return [
            None if values[0] is None else lines(values) if index < _PER_TOKEN_RESULTS else _mean(values)
            for index, values in enumerate(zip(*results, strict=True))
        ]

    def _pieces(self, inputs: Sequence[_Input], size: int) -> list[list[_Input]]:
        """Of like length, and no more at once than the trainer's batch size. Images come last, since the wrapper takes
        weights that its own pass leaves unused for having no gradient at all."""
        kinds: dict[object, list[_Input]] = defaultdict(list)
        for one in sorted(inputs, key=lambda one: (bool(one.pixels), len(one.ids))):
            kinds[one.kind].append(one)
        if not self._is_one_pass:
            return [alike[at : at + size] for alike in kinds.values() for at in range(0, len(alike), size)]
        if len(kinds) > 1:
            raise ConfigurationError(
                "With FSDP, DeepSpeed or reentrant checkpointing, a batch is one forward pass, and these samples' "
                "images differ too much for one: some have none, or the model pads them to different shapes."
            )
        return list(kinds.values())

    def _run(self, model: Any, piece: Sequence[_Input]) -> Any:
        """Prompts are padded on the left and completions on the right, as TRL does it."""
        samples = [one.part.sample for one in piece]
        before, after = (max(len(getattr(s, name)) for s in samples) for name in ("prompt_ids", "completion_ids"))

        def padded(rows: Sequence[list[int]], filler: int) -> Any:
            filled = [
                [filler] * (before - len(sample.prompt_ids)) + row + [filler] * (after - len(sample.completion_ids))
                for sample, row in zip(samples, rows, strict=True)
            ]
            return torch.tensor(filled, device=self._trainer.accelerator.device)

        ids = padded([one.ids for one in piece], tokenizer_and_processor(self._trainer)[0].pad_token_id)
        mask = padded([[1] * len(one.ids) for one in piece], 0)
        images = self._images(piece, padded) if piece[0].pixels else {}
        return self._trls(model, ids, mask, after, **self._wanted, **images)

    def _images(self, piece: Sequence[_Input], padded: Callable[[Sequence[list[int]], int], Any]) -> dict[str, Any]:
        shown = [(one.part.images, len(one.ids)) for one in piece if one.part.images]
        marks = [images.marks_for(length) for images, length in shown]
        device = self._trainer.accelerator.device
        inputs = {name: torch.cat([one.pixels[name] for one in piece]).to(device) for name in piece[0].pixels}
        inputs |= {name: padded([own[name] for own in marks], 0) for name in marks[0]}
        inputs["num_images"] = [len(images.urls) for images, _ in shown]
        rows = [len(one.pixels["pixel_values"]) for one in piece] if "pixel_values" in inputs else []
        # Older versions cannot be told, and give each sample one row of pixels unless the model has a grid.
        if "num_tiles" in self._accepted or not ("image_grid_thw" in inputs or set(rows) == {1}):
            inputs["num_tiles"] = rows
        if unknown := [name for name in inputs if name not in self._accepted]:
            raise ConfigurationError(
                f"These images need {', '.join(unknown)}, which this version of TRL does not pass to the model. "
                "Try: pip install --upgrade trl"
            )
        return inputs


def _input(part: Part) -> _Input:
    return _Input(part, part.reader.pixels(part.images) if part.reader and part.images else {})


def _mean(values: Sequence[Any]) -> Any:
    return torch.stack(list(values)).mean()
