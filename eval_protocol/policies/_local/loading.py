"""Loading a Hub model, a folder or a LoRA adapter. Weights that do not fit are an error, never left random."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import transformers

from eval_protocol._optional import require
from eval_protocol._secrets import scrub
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies._local.source import ModelSource

_MOST_ROUNDED_AWAY = 0.05


class Loaded(NamedTuple):
    model: Any
    tokenizer: Any
    processor: Any
    """None unless the model takes images."""
    placement: str
    """Its device and its type, in words."""


def load(source: ModelSource) -> Loaded:
    try:
        with without_weights_bar():
            return _load(source)
    except ConfigurationError:
        raise
    except Exception as error:
        raise ConfigurationError(scrub(f"hf/{source.name} cannot be loaded: {error}")) from error


@contextmanager
def without_weights_bar() -> Iterator[None]:
    """It would show under every failed test. The Hub's download bars are its own, and stay."""
    set_hook = getattr(transformers.utils.logging, "set_tqdm_hook", lambda _: None)  # Early 5.x releases lack it.
    previous = set_hook(lambda make_bar, arguments, options: make_bar(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        set_hook(previous)


def _load(source: ModelSource) -> Loaded:
    device = torch.device(source.device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
    # Half precision is slow on most CPUs, and makes a reply depend more on what it was batched with.
    dtype = source.dtype or ("float32" if device.type == "cpu" else "auto")
    own = base = {"pretrained_model_name_or_path": source.name, "revision": source.revision}
    if is_adapter := has_file(source.name, "adapter_config.json", source.revision):
        peft = require("peft", purpose=f"The adapter {source.name}", install="peft")
        adapter = peft.PeftConfig.from_pretrained(source.name, revision=source.revision)
        base = {"pretrained_model_name_or_path": adapter.base_model_name_or_path, "revision": adapter.revision}
    trust = {"trust_remote_code": source.trust_remote_code}
    config = transformers.AutoConfig.from_pretrained(**base, **trust)
    takes_images = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    kind = transformers.AutoModelForImageTextToText if takes_images else transformers.AutoModelForCausalLM
    attention = {"attn_implementation": source.attn_implementation} if source.attn_implementation else {}
    model, report = kind.from_pretrained(**base, **trust, **attention, dtype=dtype, output_loading_info=True)
    _refuse_gaps(source, report["missing_keys"])
    if is_adapter:
        adapter.inference_mode = True
        model = peft.get_peft_model(model, adapter)
        report = model.load_adapter(source.name, "default", revision=source.revision, torch_device="cpu")
        _refuse_gaps(source, [*report.missing_keys, *report.unexpected_keys])
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        **(own if has_file(source.name, "tokenizer_config.json", source.revision) else base), **trust
    )
    processor = _processor(base | trust, tokenizer) if takes_images else None
    placement = f"on {device} in {str(model.dtype).removeprefix('torch.')}"
    if is_adapter and _merges_faithfully(model):
        model = model.merge_and_unload()
    elif is_adapter:
        placement += ", with its adapter unmerged, which is slower: merging would change it"
    return Loaded(model.to(device).eval(), tokenizer, processor, placement)


def _merges_faithfully(model: Any) -> bool:
    """In half precision, a change to a weight that is smaller than its rounding would be lost."""
    from peft.tuners.lora import LoraLayer

    config = model.peft_config["default"]
    layers = [layer for layer in model.modules() if isinstance(layer, LoraLayer)]
    if not layers or getattr(config, "alora_invocation_tokens", None) or getattr(model, "is_quantized", False):
        return False
    lost = whole = 0.0
    with torch.no_grad():
        for layer in layers:
            weight = layer.get_base_layer().weight if hasattr(layer.get_base_layer(), "weight") else None
            if weight is None or not weight.is_floating_point():
                return False
            if weight.element_size() < 4:
                change = layer.get_delta_weight("default").float()
                exact = weight.float() + change
                lost += float((exact.to(weight.dtype).float() - exact).square().sum())
                whole += float(change.square().sum())
    return lost <= _MOST_ROUNDED_AWAY**2 * whole


def _processor(where: dict[str, Any], tokenizer: Any) -> Any:
    try:
        processor = transformers.AutoProcessor.from_pretrained(**where)
    except (ImportError, OSError):
        return None  # It lacks Pillow or torchvision. Text still works, and an image is refused by name.
    if not hasattr(processor, "image_processor"):
        return None
    processor.chat_template = processor.chat_template or tokenizer.chat_template
    return processor


def has_file(model: str, filename: str, revision: str | None) -> bool:
    found = transformers.utils.cached_file(
        model,
        filename,
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return found is not None


def _refuse_gaps(source: ModelSource, keys: Any) -> None:
    if keys:
        raise ConfigurationError(f"{len(keys)} weights of hf/{source.name} do not fit its model, such as {min(keys)}.")
