from pathlib import Path

from eval_protocol import OpenEnvRolloutProcessor, evaluation_test, scorers
from eval_protocol.actions import RegexFormat

HERE = Path(__file__).parent
GUESS = RegexFormat(r"\[[a-z]{5}\]", "a five-letter word in square brackets", example="[crane]")


@evaluation_test(
    input_dataset=[HERE / "games.jsonl"],
    completion_params=[{"model": "hf/HuggingFaceTB/SmolLM2-135M-Instruct", "temperature": 0.8, "max_tokens": 12}],
    rollout_processor=OpenEnvRolloutProcessor(env_app=HERE / "server.py", action_format=GUESS, constrain=True),
    # Six guesses, each of which may follow one invalid move.
    steps=12,
)
def test_wordle(row):
    """How close does the model get? The score is the game's reward, and the `won` metric counts only wins."""
    return scorers.weighted(reward=(1, scorers.environment_return(row)), won=(0, scorers.environment_win(row)))
