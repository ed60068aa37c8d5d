"""Models behind one interface."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol.policies._calls import (
    Allowance as Allowance,
    Backend as Backend,
    Backends as Backends,
    CallScope as CallScope,
    Ledger as Ledger,
    Meter as Meter,
    RecordedPolicy as RecordedPolicy,
    Refusal as Refusal,
    Replies as Replies,
    Request as Request,
    create_policy,
    ledger_of as ledger_of,
    policy_of as policy_of,
    recorded as recorded,
)
from eval_protocol.policies._policy import Policy, Turn

if TYPE_CHECKING:
    from eval_protocol._dialects import reading_reply as reading_reply, wire_message as wire_message
    from eval_protocol.policies._chat_policy import read_turn as read_turn
    from eval_protocol.policies._defaults import with_defaults as with_defaults
    from eval_protocol.policies._errors import error_for_status as error_for_status
    from eval_protocol.policies._http import Endpoint as Endpoint
    from eval_protocol.policies._local import (
        ChatTemplate as ChatTemplate,
        ModelSource as ModelSource,
        Sampled as Sampled,
        Sampler as Sampler,
        SampleRequest as SampleRequest,
        SamplingSettings as SamplingSettings,
        Tools as Tools,
        TurnOptions as TurnOptions,
        dtype_name as dtype_name,
        encode_with_images as encode_with_images,
        has_file as has_file,
        image_urls as image_urls,
        is_out_of_memory as is_out_of_memory,
        keep_kernels_offline as keep_kernels_offline,
        open_image as open_image,
        placement_note as placement_note,
        refuse_other_parts as refuse_other_parts,
        release_latest_model as release_latest_model,
        sampled_turn as sampled_turn,
        without_weights_bar as without_weights_bar,
    )
    from eval_protocol.policies._params import clean_params as clean_params
    from eval_protocol.policies._providers import ADDRESS_VARIABLES as ADDRESS_VARIABLES, PROVIDERS as PROVIDERS
    from eval_protocol.policies._vllm import structured_outputs as structured_outputs, token_problem as token_problem

__all__ = ["Policy", "Turn", "create_policy"]

export_lazily(__name__)
