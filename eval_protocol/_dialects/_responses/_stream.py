"""The response at the end of a stream of events."""

from typing import Any

from eval_protocol._dialects._reading import cut_short, reading_reply

_LAST = ("response.completed", "response.incomplete", "response.failed")


class StreamedResponse:
    """The last event holds the whole response, so the deltas before it are not needed."""

    def __init__(self, server: str = "The server") -> None:
        self._server = server
        self._items: list[Any] = []
        self._body: dict[str, Any] | None = None

    def add(self, event: dict[str, Any]) -> None:
        with reading_reply(self._server, "a response"):
            kind = event.get("type")
            if kind == "response.output_item.done":
                self._items.append(event["item"])
            elif kind in _LAST:
                response = event["response"]
                # Some gateways leave the items out of the last event.
                self._body = response | {"output": response.get("output") or self._items}
            elif kind == "error" or event.get("error"):
                self._body = {"error": event.get("error") or {name: event.get(name) for name in ("code", "message")}}

    def result(self) -> dict[str, Any]:
        if self._body is None:
            raise cut_short(self._server)
        return self._body
