"""The colour game behind a real OpenEnv server."""

from tests.support.openenv_server import text_app
from tests.training.tiny import Colours


def colour_app(sessions=64):
    def reset(memory, seed, turns=2):
        memory["game"] = Colours()
        return memory["game"].reset(seed, turns)

    return text_app(reset, lambda memory, message: memory["game"].step(message), sessions=sessions)
