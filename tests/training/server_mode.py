"""TRL's vLLM server mode without CUDA: its own generation code and collectives, over a client that samples here."""

from types import SimpleNamespace

from trl.generation.vllm_generation import VLLMGeneration

from eval_protocol.actions import Constraint
from eval_protocol.policies._local.sampler import Sampler
from eval_protocol.policies._local.settings import SampleRequest, SamplingSettings


class LocalClient:
    def __init__(self, generation):
        self.calls = []
        self._sampler = Sampler(generation.model, generation.processing_class)

    def get_server_info(self):
        return {"model_config": {"logprobs_mode": "processed_logprobs", "return_sampling_mask": False}}

    def generate(self, prompts, max_tokens, temperature, generation_kwargs, **others):
        self.calls.append(SimpleNamespace(prompts=prompts, max_tokens=max_tokens, options=generation_kwargs))
        regex = generation_kwargs.get("structured_outputs", {}).get("regex")
        stop = tuple(generation_kwargs.get("stop", ()))
        settings = SamplingSettings(max_tokens=max_tokens, temperature=temperature, stop=stop)
        results = self._sampler.sample(SampleRequest(ids, settings, regex and Constraint(regex)) for ids in prompts)
        return {
            "prompt_ids": prompts,
            "completion_ids": [result.ids for result in results],
            "logprobs": [[[logprob] for logprob in result.logprobs] for result in results],
        }


def stand_in_for_the_server(monkeypatch):
    """Only connecting and sending weights, which need CUDA, are replaced."""
    monkeypatch.setattr(VLLMGeneration, "_init_vllm", lambda self: setattr(self, "vllm_client", LocalClient(self)))
    monkeypatch.setattr(VLLMGeneration, "sync_weights", lambda self: None)
    return {"use_vllm": True, "vllm_mode": "server"}
