"""OpenAI's Responses."""

from eval_protocol._dialects._dialect import Dialect
from eval_protocol._dialects._responses import _client, _server, _stream


class _Responses:
    name = _client.NAME
    path = "/responses"
    write_params = staticmethod(_client.write_params)
    write_request = staticmethod(_client.write_request)
    read_reply = staticmethod(_client.read_reply)
    stream = staticmethod(_stream.StreamedResponse)
    read_request = staticmethod(_server.read_request)
    write_reply = staticmethod(_server.write_reply)
    write_events = staticmethod(_server.write_events)
    write_error = staticmethod(_server.write_error)
    write_error_event = staticmethod(_server.write_error_event)


RESPONSES: Dialect = _Responses()
