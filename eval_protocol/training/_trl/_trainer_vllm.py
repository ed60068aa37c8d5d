"""Sampling from the vLLM that TRL manages and keeps in sync, colocated or in server mode."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from eval_protocol.exceptions import DataLossError
from eval_protocol.policies import Sampled, open_image, structured_outputs
from eval_protocol.training._batches import BatchedGeneration, TurnRequest, gather
from eval_protocol.training._trl._own_model import sampler_for
from eval_protocol.training._trl._trainer import check_importance_correction


class TrainerVllm(BatchedGeneration):
    """Goes through `vllm_generation.generate`, never the engine behind it, where Unsloth applies no adapter.

    In server mode, with tensor parallelism, and when a sleeping engine reloads sharded weights, that call is a
    collective. So the processes agree on each round's calls, and one with fewer turns left fills up with dummies.
    """

    def __init__(self, trainer: Any) -> None:
        super().__init__()
        self._args, self._vllm = trainer.args, trainer.vllm_generation
        check_importance_correction(self._args, constrained=False)
        sampler = sampler_for(trainer)
        self.context_length = self._args.vllm_max_model_length or sampler.context_length
        self.end_ids = list(
            dict.fromkeys(sampler.end_ids + list(self._vllm.generation_kwargs.get("stop_token_ids", ())))
        )
        self._collective = (
            self._vllm.mode == "server" or self._vllm.tensor_parallel_size > 1 or self._vllm.enable_sleep_mode
        )

    def generate(self, requests: list[TurnRequest]) -> list[Sampled] | None:
        # One call has one constraint and one set of stop strings.
        places: dict[str, list[int]] = {}
        for place, request in enumerate(requests):
            places.setdefault(_call_options(request), []).append(place)
        own = {
            options: [requests[place].settings.max_tokens or 1 for place in where] for options, where in places.items()
        }
        plans = gather(own) if self._collective else [own]
        if not any(plans):
            return None
        results: dict[int, Sampled] = {}
        for options in sorted(set().union(*plans)):
            limits = [plan.get(options, []) for plan in plans]
            where = places.get(options, [])
            with self._set_for_call(json.loads(options), max(limit for part in limits for limit in part)):
                sampled = self._call([requests[place] for place in where], max(map(len, limits)))
            results.update(zip(where, sampled, strict=True))
        return [results[place] for place in range(len(requests))]

    @contextlib.contextmanager
    def _set_for_call(self, options: dict[str, Any], max_tokens: int) -> Iterator[None]:
        if "structured_outputs" in options:
            check_importance_correction(self._args, constrained=True)
        vllm = self._vllm
        before = vllm.generation_kwargs, vllm.max_completion_length
        vllm.generation_kwargs, vllm.max_completion_length = before[0] | options, max_tokens
        try:
            yield
        finally:
            vllm.generation_kwargs, vllm.max_completion_length = before

    def _call(self, requests: Sequence[TurnRequest], size: int) -> list[Sampled]:
        # Older versions of TRL find a process's results by assuming that all sent equally many prompts.
        dummies = size - len(requests)
        prompts = [request.prompt_ids for request in requests] + [self.end_ids[:1]] * dummies
        pictures = [list(map(open_image, request.image_urls)) or None for request in requests] + [None] * dummies
        _, ids, logprobs, *_ = self._vllm.generate(prompts, pictures if any(pictures) else None, 1)
        if len(ids) != size or logprobs is None:
            raise DataLossError(f"vLLM was sent {size} prompts, and did not return as many completions with logprobs.")
        return [self._read(*result) for result in zip(requests, ids, logprobs, strict=False)]

    def _read(self, request: TurnRequest, ids: Sequence[int], logprobs: Sequence[Sequence[float | None]]) -> Sampled:
        """The call had the largest of its turns' limits. The start of a longer sample is a sample too."""
        limit = request.settings.max_tokens or len(ids)
        kept = list(ids[:limit])
        stopped = (kept and kept[-1] in self.end_ids) or (request.settings.stop and len(ids) < limit)
        chosen = [float("nan") if top[0] is None else top[0] for top in logprobs[:limit]]
        return Sampled(kept, chosen, finish_reason="stop" if stopped else "length")


def _call_options(request: TurnRequest) -> str:
    options: dict[str, Any] = {"stop": request.settings.stop} if request.settings.stop else {}
    if request.constraint:
        options["structured_outputs"] = structured_outputs(request.constraint)
    return json.dumps(options)
