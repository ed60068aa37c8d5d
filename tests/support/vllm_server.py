"""A real vLLM server on the CPU, with LoRA loading on."""

import contextlib
from dataclasses import dataclass

from tests.support.loopback import free_port
from tests.support.served import SMOL, served
from tests.support.side_envs import side_python

CONTEXT_LENGTH = 2048
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    # Without it, vLLM looks for its own address by connecting outward.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True",
    "OMP_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class VllmServer:
    url: str
    """Ends in /v1."""
    model: str

    def params(self, **more):
        """The completion_params that reach this server."""
        return {"model": f"vllm/{self.model}", "base_url": self.url, **more}


@contextlib.contextmanager
def start_vllm(folder, model=SMOL, *, context_length=CONTEXT_LENGTH):
    """Logs to `folder`. Tests of SmolLM2 share one server through the `vllm_server` fixture instead."""
    port = free_port()
    command = [
        *(side_python("vllm"), "-m", "vllm.entrypoints.openai.api_server", "--model", model),
        *f"--host 127.0.0.1 --port {port} --dtype float32 --max-model-len {context_length} --max-num-seqs 16".split(),
        *("--enforce-eager", "--logprobs-mode", "processed_logprobs", "--enable-lora"),
        *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
    ]
    with served(command, port, folder / "vllm.log", env=ENVIRONMENT) as url:
        yield VllmServer(url, model)
