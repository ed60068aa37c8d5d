"""An address and a key for one episode, at which an outside agent's requests become calls on the episode's policy."""

from eval_protocol._endpoint._conversations import Call, Conversations
from eval_protocol._endpoint._endpoint import Endpoint
from eval_protocol._endpoint._server import Door, Listener, close_idle_servers, open_door
from eval_protocol._endpoint._session import Session

__all__ = ["Call", "Conversations", "Door", "Endpoint", "Listener", "Session", "close_idle_servers", "open_door"]
