"""Sampling from the trainer's own model."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies import Sampled, Sampler
from eval_protocol.training._batches import BatchedGeneration, TurnRequest
from eval_protocol.training._trl._trainer import tokenizer_and_processor


def sampler_for(trainer: Any) -> Sampler:
    """Made without touching the weights, so it also tells the context length and end tokens of any engine."""
    model = trainer.accelerator.unwrap_model(trainer.model)
    per_process = trainer.args.generation_batch_size // trainer.accelerator.num_processes
    tokenizer, processor = tokenizer_and_processor(trainer)
    return Sampler(model, tokenizer, processor=processor, max_batch_size=per_process)


def is_zero3(trainer: Any) -> bool:
    return getattr(getattr(trainer.accelerator.state, "deepspeed_plugin", None), "zero_stage", 0) == 3


class OwnModel(BatchedGeneration):
    """Each process samples alone from whole weights, so episodes of unequal length need no collective call."""

    def __init__(self, trainer: Any) -> None:
        super().__init__()
        if trainer.is_fsdp_enabled or (is_zero3(trainer) and not trainer.args.ds3_gather_for_generation):
            raise ConfigurationError(
                "With FSDP, or ZeRO-3 without ds3_gather_for_generation, every forward pass is a collective call, and "
                "episodes of unequal length would hang. Set use_vllm=True in GRPOConfig."
            )
        self._trainer = trainer
        self._sampler = sampler_for(trainer)
        self.context_length, self.end_ids = self._sampler.context_length, self._sampler.end_ids

    @contextlib.contextmanager
    def ready(self) -> Iterator[None]:
        from trl.models import unwrap_model_for_generation

        trainer = self._trainer
        gathered = unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator)
        with gathered if is_zero3(trainer) else contextlib.nullcontext(), self._sampler.same_weights():
            yield

    def generate(self, requests: list[TurnRequest]) -> list[Sampled | Exception] | None:
        return self._sampler.sample(map(self._without_image_token, requests)) if requests else None

    def _without_image_token(self, request: TurnRequest) -> TurnRequest:
        """As in TRL's own generation. A sampled one would have no image, and the loss could not be computed."""
        token = getattr(self._trainer.model.config, "image_token_id", None)
        if token is None:
            return request
        return replace(
            request, settings=replace(request.settings, logit_bias={**request.settings.logit_bias, token: -100})
        )
