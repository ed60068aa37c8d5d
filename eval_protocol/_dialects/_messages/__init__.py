"""Anthropic's Messages."""

from eval_protocol._dialects._dialect import Dialect
from eval_protocol._dialects._messages import _client, _server, _stream


class _Messages:
    name = _client.NAME
    path = "/messages"
    write_params = staticmethod(_client.write_params)
    write_request = staticmethod(_client.write_request)
    read_reply = staticmethod(_client.read_reply)
    stream = staticmethod(_stream.StreamedMessage)
    read_request = staticmethod(_server.read_request)
    write_reply = staticmethod(_server.write_reply)
    write_events = staticmethod(_server.write_events)
    write_error = staticmethod(_server.write_error)
    write_error_event = staticmethod(_server.write_error_event)


MESSAGES: Dialect = _Messages()
