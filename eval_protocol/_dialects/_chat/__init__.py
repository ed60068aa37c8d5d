"""OpenAI's Chat Completions, which nearly every server speaks."""

from eval_protocol._dialects._chat import _client, _server, _stream
from eval_protocol._dialects._chat._client import wire_message as wire_message
from eval_protocol._dialects._chat._native import LITELLMS_OWN as LITELLMS_OWN
from eval_protocol._dialects._dialect import Dialect


class _Chat:
    name = _client.NAME
    path = "/chat/completions"
    write_params = staticmethod(_client.write_params)
    write_request = staticmethod(_client.write_request)
    read_reply = staticmethod(_client.read_reply)
    stream = staticmethod(_stream.StreamedCompletion)
    read_request = staticmethod(_server.read_request)
    write_reply = staticmethod(_server.write_reply)
    write_events = staticmethod(_server.write_events)
    write_error = staticmethod(_server.write_error)
    write_error_event = staticmethod(_server.write_error_event)


CHAT: Dialect = _Chat()
