"""Models that run in this process. Naming one imports no torch: its engine's thread does, at the first request."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.policies._local.engine import placement_note, release_latest_model
    from eval_protocol.policies._local.loading import has_file, without_weights_bar
    from eval_protocol.policies._local.memory import is_out_of_memory
    from eval_protocol.policies._local.policy import LocalPolicy
    from eval_protocol.policies._local.sampler import Sampler
    from eval_protocol.policies._local.settings import Sampled, SampleRequest, SamplingSettings
    from eval_protocol.policies._local.source import ModelSource, dtype_name, keep_kernels_offline
    from eval_protocol.policies._local.template import ChatTemplate, image_urls, refuse_other_parts
    from eval_protocol.policies._local.tool_syntax import Tools
    from eval_protocol.policies._local.turns import TurnOptions, encode_with_images, open_image, sampled_turn

__all__ = [
    "ChatTemplate",
    "LocalPolicy",
    "ModelSource",
    "SampleRequest",
    "Sampled",
    "Sampler",
    "SamplingSettings",
    "Tools",
    "TurnOptions",
    "dtype_name",
    "encode_with_images",
    "has_file",
    "image_urls",
    "is_out_of_memory",
    "keep_kernels_offline",
    "open_image",
    "placement_note",
    "refuse_other_parts",
    "release_latest_model",
    "sampled_turn",
    "without_weights_bar",
]

export_lazily(__name__)
