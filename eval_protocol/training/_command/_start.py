"""The weights that training starts from, a model or an adapter, and a trainer for them."""

import contextlib
import copy
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from eval_protocol.exceptions import ConfigurationError, ResourceExhaustedError
from eval_protocol.models import CompletionParams
from eval_protocol.policies import ModelSource, dtype_name, is_out_of_memory
from eval_protocol.training._command._configs import lora_config
from eval_protocol.training._command._request import Request

_OUT_OF_MEMORY = (
    "Training ran out of memory. For the same step in smaller pieces, halve per_device_train_batch_size and double "
    "gradient_accumulation_steps with --set, and add --resume. A lower max_completion_length helps too."
)


@dataclass(frozen=True)
class Start:
    name: str
    """A folder by its full path, which is how the adapter will find it."""
    lora: Any
    """For a new adapter. None when `name` is one, which is trained further."""

    @classmethod
    def of(cls, request: Request, revision: str | None) -> Self:
        name = ModelSource.take(request.model.removeprefix("hf/"), {}).name
        lora = lora_config(request.lora, revision=revision)
        if not _has_file(name, "adapter_config.json", revision):
            return cls(name, lora)
        if request.lora:
            raise ConfigurationError(f"{request.model} is an adapter, and keeps its own settings. Leave out --lora.")
        return cls(name, None)

    def trainer(self, kind: Callable[..., Any], method: str, args: Any, **arguments: Any) -> Any:
        """It writes to no terminal, since `ep train` says how it goes."""
        from transformers import PrinterCallback, set_seed

        from eval_protocol.policies import without_weights_bar

        set_seed(args.seed)  # Older versions of TRL draw the adapter's first weights before they set it.
        try:
            with without_weights_bar():
                if self.lora is None:
                    trainer = kind(**self._loaded(args), **arguments)
                else:
                    # PEFT writes what "all-linear" stands for into the config that it is given.
                    trainer = kind(self.name, args=args, peft_config=copy.deepcopy(self.lora), **arguments)
        except (ValueError, ImportError, OSError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise ConfigurationError(f"{method}Trainer cannot start with these settings: {error}") from error
        trainer.remove_callback(PrinterCallback)
        return trainer

    def _loaded(self, args: Any) -> dict[str, Any]:
        import peft
        import transformers
        from trl.trainer.utils import create_model_from_path

        args = copy.copy(args)
        loading, args.model_init_kwargs = dict(args.model_init_kwargs or {}), None
        trust = loading.setdefault("trust_remote_code", getattr(args, "trust_remote_code", False))
        revision = loading.pop("revision", None)
        adapter = peft.PeftConfig.from_pretrained(self.name, revision=revision)
        loading = {"device_map": None, "revision": adapter.revision} | loading
        base = create_model_from_path(adapter.base_model_name_or_path, **loading)
        model = peft.PeftModel.from_pretrained(base, self.name, is_trainable=True, revision=revision)
        takes_images = type(base.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if takes_images or not _has_file(self.name, "tokenizer_config.json", revision):
            return {"model": model, "args": args}
        # As in an evaluation: the adapter may have been trained with a chat template of its own.
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, revision=revision, trust_remote_code=trust)
        return {"model": model, "args": args, "processing_class": tokenizer}


def _has_file(name: str, file: str, revision: str | None) -> bool:
    from eval_protocol.policies import has_file

    try:
        return has_file(name, file, revision)
    except OSError as error:
        raise ConfigurationError(f"--model {name} cannot be loaded: {error}") from error


def loading_arguments(params: CompletionParams, args: Any) -> dict[str, Any]:
    """The type that an evaluation would use, unless --set says otherwise. TRL's own default is float32 everywhere."""
    evals = {
        "dtype": dtype_name(params.get("dtype")) or (None if args.use_cpu else "auto"),
        "attn_implementation": params.get("attn_implementation"),
    }
    return {name: value for name, value in evals.items() if value} | dict(args.model_init_kwargs or {})


def as_the_trainer_loads(args: Any) -> CompletionParams:
    """What the evaluations need in order to see the same model as training."""
    loading = {"trust_remote_code": getattr(args, "trust_remote_code", False), **(args.model_init_kwargs or {})}
    chosen = {name: loading.get(name) for name in ("revision", "trust_remote_code", "dtype", "attn_implementation")}
    if chosen["dtype"] == "auto" and not args.use_cpu:
        del chosen["dtype"]  # It is their default there.
    return {name: value for name, value in (chosen | {"device": "cpu" if args.use_cpu else None}).items() if value}


@contextlib.contextmanager
def advice_on_memory() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if is_out_of_memory(error):
            raise ResourceExhaustedError(_OUT_OF_MEMORY) from None
        raise


def drop_weights(trainer: Any) -> None:
    """A trainer is part of reference cycles, so it would hold them while the next model is loaded."""
    for weights in trainer.model.parameters():
        weights.grad, weights.data = None, weights.data.new_empty(0)


def free_memory() -> None:
    import torch

    if torch.cuda.is_available():
        gc.collect()
        torch.cuda.empty_cache()
