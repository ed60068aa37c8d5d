"""TextArena's Wordle as an OpenEnv server.

pip install openenv textarena
python examples/wordle/server.py 8000
"""

import random
import sys
from pathlib import Path

import nltk
import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from pydantic import Field

# TextArena fetches NLTK's word lists on import and for every game. It needs them only to pick the secret word, which
# comes from words.txt here. Its rules and its dictionary of guesses are bundled.
nltk.download = lambda *args, **kwargs: False

from textarena import ObservationType  # noqa: E402
from textarena.envs.utils.word_lists import EnglishDictionary  # noqa: E402
from textarena.envs.Wordle.env import WordleEnv  # noqa: E402

WORDS = Path(__file__).with_name("words.txt").read_text().split()
DICTIONARY = EnglishDictionary(include_nltk=False)


class Game(WordleEnv):
    def __init__(self, secret):
        self.word_length, self.num_guesses = 5, 6
        self.word_list, self.dictionary = [secret], DICTIONARY
        self.reset()

    def news(self):
        _, observations = self.get_observation()
        return "\n".join(text for _, text, kind in observations if kind != ObservationType.PLAYER_ACTION).strip()


class Guess(Action):
    message: str = Field(description="A five-letter word in square brackets, such as [apple].")


class Feedback(Observation):
    text: str


class Wordle(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, word=None, **kwargs):
        self.game = Game(word or random.Random(seed).choice(WORDS))
        return Feedback(text=self.game.news())

    def step(self, action, **kwargs):
        done, _ = self.game.step(action.message)
        if not done:
            return Feedback(text=self.game.news(), reward=0.0)
        # A lost game earns part of the reward for the letters of its last guess. Only 1.0 is a win.
        rewards, players = self.game.close()
        return Feedback(text=players[0]["reason"], reward=rewards[0], done=True)

    @property
    def state(self):
        return State()


app = create_fastapi_app(Wordle, Guess, Feedback, max_concurrent_envs=64)

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if len(sys.argv) > 1 else 8000)
