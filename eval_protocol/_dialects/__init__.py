"""The wire formats of model servers, each as pure functions for a client and for a server."""

from typing import TYPE_CHECKING

from eval_protocol._dialects._dialect import (
    Asked as Asked,
    Dialect as Dialect,
    Turn as Turn,
    UntranslatableError as UntranslatableError,
)
from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol._dialects._chat import (
        CHAT as CHAT,
        LITELLMS_OWN as LITELLMS_OWN,
        wire_message as wire_message,
    )
    from eval_protocol._dialects._events import EventParser as EventParser, encode_events as encode_events
    from eval_protocol._dialects._messages import MESSAGES as MESSAGES
    from eval_protocol._dialects._quirks import QUIRKS as QUIRKS, Quirk as Quirk, quirks_of as quirks_of, shows as shows
    from eval_protocol._dialects._reading import excerpt as excerpt, reading_reply as reading_reply
    from eval_protocol._dialects._responses import RESPONSES as RESPONSES
    from eval_protocol._dialects._table import DIALECTS as DIALECTS
    from eval_protocol._dialects._text import arguments_object as arguments_object, well_formed as well_formed

export_lazily(__name__)
