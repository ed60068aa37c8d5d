"""The dialects, by the names that `api=` takes."""

from eval_protocol._dialects._chat import CHAT
from eval_protocol._dialects._dialect import Dialect
from eval_protocol._dialects._messages import MESSAGES
from eval_protocol._dialects._responses import RESPONSES

DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (CHAT, RESPONSES, MESSAGES)}
