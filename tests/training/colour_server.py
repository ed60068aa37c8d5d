"""The colour game behind a real OpenEnv server: `python -m tests.training.colour_server PORT`."""

import sys

import uvicorn

from tests.support.openenv_server import text_app
from tests.training.tiny import Colours


def colour_app(sessions=64, seeds=None):
    def reset(memory, seed, turns=2):
        if seeds is not None:
            seeds.append(seed)
        memory["game"] = Colours()
        return memory["game"].reset(seed, turns)

    return text_app(reset, lambda memory, message: memory["game"].step(message), sessions=sessions)


if __name__ == "__main__":
    uvicorn.run(colour_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
