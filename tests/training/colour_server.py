"""A real OpenEnv server: a colour is shown, and the model must answer left for red and right for blue.

Run it as `python -m tests.training.colour_server PORT`. Its reset takes a seed and a number of turns.
"""

import random
import sys

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_app

ANSWERS = {"red": "left", "blue": "right"}


class Move(Action):
    word: str


class Colour(Observation):
    colour: str


class Colours(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None, turns=2, **kwargs):
        source = random.Random(seed)
        self._turns = turns
        self._colours = [source.choice(list(ANSWERS)) for _ in range(turns)]
        return Colour(colour=self._colours[0])

    def step(self, action, **kwargs):
        reward = (action.word == ANSWERS[self._colours.pop(0)]) / self._turns
        return Colour(colour=self._colours[0] if self._colours else "", reward=reward, done=not self._colours)

    @property
    def state(self):
        return State()


if __name__ == "__main__":
    app = create_app(Colours, Move, Colour, max_concurrent_envs=128)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
