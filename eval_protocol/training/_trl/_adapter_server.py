"""Sampling from a separate vLLM server, which is sent the LoRA adapter whenever it has changed."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from eval_protocol._engine import on_rollout_loop, run_blocking
from eval_protocol.exceptions import ConfigurationError, DataLossError, EvalProtocolError, UnreachableError
from eval_protocol.models import Usage, generate_id
from eval_protocol.policies import Endpoint, Sampled, SamplingSettings, reading_reply, structured_outputs, token_problem
from eval_protocol.rollouts import with_retries
from eval_protocol.training._batches import Generation, TurnRequest, gather
from eval_protocol.training._trl._own_model import is_zero3, sampler_for
from eval_protocol.training._trl._trainer import model_name, tokenizer_and_processor

_HOW_TO_SERVE = (
    "Start it with `VLLM_ALLOW_RUNTIME_LORA_UPDATING=True vllm serve MODEL --enable-lora --max-lora-rank RANK "
    "--logprobs-mode processed_logprobs`, where it can read the trainer's output_dir."
)
_PROBE_TEXT = "The quickest way to get from the station to the harbour is"
# Half precision and quantization leave a gap of up to about 0.2 between two copies of one model.
_LARGEST_GAP = 0.5
# A seed of its own takes a request off the fast path of vLLM's sampler.
_NOT_SENT = ("seed", "top_logprobs")


class AdapterServer(Generation):
    """Turns are sent as they come, since the server makes its own batches."""

    def __init__(self, trainer: Any, base_url: str, served_model: str | None = None) -> None:
        self._model = trainer.accelerator.unwrap_model(trainer.model)
        if not hasattr(self._model, "peft_config") or trainer.is_fsdp_enabled or is_zero3(trainer):
            raise ConfigurationError(
                "A separate vLLM server can only be sent a LoRA adapter that is not sharded, so it would sample the "
                "untrained model. Give GRPOTrainer a peft_config, or set use_vllm=True in GRPOConfig."
            )
        url = base_url.rstrip("/").removesuffix("/v1") + "/v1"
        self._endpoint = Endpoint("vllm", {"base_url": url})
        self._trainer = trainer
        self._served_model = served_model
        sampler = sampler_for(trainer)
        self.context_length, self.end_ids = sampler.context_length, sampler.end_ids
        self._folder = Path(trainer.args.output_dir).resolve() / "served-adapters"
        self._adapter: str | None = None
        self._step: int | None = None

    @contextlib.contextmanager
    def ready(self) -> Iterator[None]:
        step = self._trainer.state.global_step
        if step != self._step:
            # A new name each time, or the server could answer from a prefix cache of the old weights.
            name = f"step-{step}-{generate_id()}"
            if self._trainer.accelerator.is_main_process:
                self._push(name)
            self._adapter, self._step = gather(name)[0], step
        yield

    def _push(self, name: str) -> None:
        self._model.save_pretrained(self._folder / name, selected_adapters=["default"])
        try:
            self._post("/load_lora_adapter", {"lora_name": name, "lora_path": str(self._folder / name)})
        except EvalProtocolError as error:
            shutil.rmtree(self._folder / name)
            reason = "" if isinstance(error, UnreachableError) else "The adapter could not be loaded. "
            raise ConfigurationError(f"{reason}{error}\n{_HOW_TO_SERVE}") from error
        is_first = self._adapter is None
        self.close()
        self._adapter = name
        if is_first:
            self._check_weights()

    def close(self) -> None:
        name, self._adapter, self._step = self._adapter, None, None
        if name and self._trainer.accelerator.is_main_process:
            # A server that has been restarted has forgotten it already.
            with contextlib.suppress(EvalProtocolError):
                run_blocking(on_rollout_loop(self._endpoint.post_text("/unload_lora_adapter", {"lora_name": name})))
            shutil.rmtree(self._folder / name)
            with contextlib.suppress(OSError):
                self._folder.rmdir()

    def _post(self, path: str, body: dict[str, Any]) -> None:
        run_blocking(on_rollout_loop(with_retries(lambda: self._endpoint.post_text(path, body), None)))

    def _check_weights(self) -> None:
        """A server loads an adapter onto any model of the right shape, and TRL would never notice the wrong one."""
        prompt = tokenizer_and_processor(self._trainer)[0].encode(_PROBE_TEXT)
        if self._served_model:
            self._post("/completions", {"model": self._served_model, "prompt": prompt, "max_tokens": 1})
        request = TurnRequest(prompt, SamplingSettings(max_tokens=24))
        sampled = run_blocking(on_rollout_loop(with_retries(lambda: self.sample(0, request), None)))
        own = _logprobs(self._model, prompt, sampled.ids)
        gap = fmean(abs(a - b) for a, b in zip(own, sampled.logprobs, strict=True))
        if gap > _LARGEST_GAP:
            raise ConfigurationError(
                f"{self._endpoint.name} does not serve {model_name(self._trainer)}: its logprobs differ from the "
                f"trainer's by {gap:.1f} a token. Serve the model that is being trained."
            )

    async def sample(self, episode: int, request: TurnRequest) -> Sampled:
        if request.image_urls:
            raise ConfigurationError("A separate vLLM server is sent ids, which carry no image. Set use_vllm=True.")
        # Every setting is sent, since the server would fill a gap from the model's generation_config.
        settings = {name: value for name, value in vars(request.settings).items() if name not in _NOT_SENT}
        body = settings | {"model": self._adapter, "prompt": request.prompt_ids, "stop_token_ids": self.end_ids}
        if request.constraint:
            body["structured_outputs"] = structured_outputs(request.constraint)
        reply = await self._endpoint.post("/completions", body | {"logprobs": 0, "return_token_ids": True})
        with reading_reply(self._endpoint.name):
            choice = reply["choices"][0]
            usage = Usage.model_validate(reply["usage"]) if reply.get("usage") else None
            sent = {
                "prompt_ids": choice.get("prompt_token_ids"),
                "completion_ids": choice.get("token_ids"),
                "logprobs": (choice.get("logprobs") or {}).get("token_logprobs"),
            }
        if problem := token_problem(sent, usage):
            raise DataLossError(problem, permanent=True)
        if sent["prompt_ids"] != request.prompt_ids:
            raise DataLossError("The server read other prompt ids than it was sent.", permanent=True)
        return Sampled(sent["completion_ids"], sent["logprobs"], finish_reason=choice.get("finish_reason"))


def _logprobs(model: Any, prompt: list[int], completion: list[int]) -> list[float]:
    import torch

    ids = torch.tensor([prompt + completion], device=model.device)
    with torch.no_grad():
        logits = model(input_ids=ids).logits[0, len(prompt) - 1 : -1].float()
    return list(logits.log_softmax(-1).gather(1, ids[0, len(prompt) :, None])[:, 0].tolist())
