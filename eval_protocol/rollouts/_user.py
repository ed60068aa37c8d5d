"""The other side of a conversation, played by a model or read from a script."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from eval_protocol._clock import waiting
from eval_protocol.environments import Environment, Opening, Step
from eval_protocol.exceptions import ConfigurationError, DatasetError, ResponseQualityError
from eval_protocol.models import CompletionParams, EvaluationRow, Message, TerminationReason
from eval_protocol.policies import Policy
from eval_protocol.rollouts._processor import RolloutProcessorConfig
from eval_protocol.rollouts._retry import with_retries

_STOP = "###STOP###"
_INSTRUCTIONS = """\
You play a person who is talking to an assistant. Write only that person's next message, briefly and in their voice.
Give details when you are asked for them. Invent no facts: if you were not told something, say that you do not know it.
Never do the assistant's work for it."""
_HOW_TO_END = f"Once the goal is reached, or clearly will not be, write {_STOP} and nothing else."

_Text = str | Callable[[EvaluationRow], str] | None


@dataclass(frozen=True)
class SimulatedUser:
    """Give it to a processor as `user=`. Its calls have the role "user".

    With `completion_params`, a model plays the `persona` and pursues the `goal`. Without, the `script` is read out, a
    message at a time. Each is a value or a function of the row, and defaults to the dataset's column of that name.
    `instructions` replaces the general advice on playing a user. It writes at most `max_turns` messages.
    """

    completion_params: CompletionParams | str | None = field(default=None, repr=False)
    _: KW_ONLY
    persona: _Text = None
    goal: _Text = None
    script: Sequence[str] | Callable[[EvaluationRow], Sequence[str]] | None = None
    instructions: str | None = None
    max_turns: int | None = None

    def __post_init__(self) -> None:
        params, script, max_turns = _params_of(self), self.script, self.max_turns
        if params is not None and not (isinstance(params, Mapping) and params.get("model")):
            raise ConfigurationError(
                'SimulatedUser takes a model, as in SimulatedUser({"model": "openai/gpt-4.1-mini"}), or script=[...].'
            )
        if params is not None and script is not None:
            raise ConfigurationError("SimulatedUser was given both a model and a script. Keep one.")
        if params is None and (self.persona or self.goal):
            raise ConfigurationError("A persona or a goal needs a model to play it. Give SimulatedUser one.")
        if isinstance(script, str):
            raise ConfigurationError(f"script is one text. Give a list of messages: script=[{script!r:.40}].")
        if max_turns is not None and not (isinstance(max_turns, int) and max_turns > 0):
            raise ConfigurationError(f"max_turns is {max_turns!r}. Give a positive whole number.")


def _params_of(user: SimulatedUser) -> CompletionParams | None:
    given = user.completion_params
    return {"model": given} if isinstance(given, str) else given


class UserSide:
    """A simulated user in one episode. It hears what the agent says, and sees no tool."""

    def __init__(self, user: SimulatedUser, row: EvaluationRow, config: RolloutProcessorConfig) -> None:
        self._retries = config.exception_handler_config
        self._turns_left = user.max_turns
        self._has_left = False
        self._policy: Policy | None = None
        if (params := _params_of(user)) is None:
            self._script = _script_of(user, row)
            return
        self._policy = config.policy_factory(row, params, role="user")
        self._seen = [Message(role="system", content=_brief(user, row))]
        for message in row.messages:
            if message.role in ("user", "assistant") and message.answer:
                self._note(message.answer, own=message.role == "user")

    async def open(self, row: EvaluationRow) -> None:
        """It speaks first, unless the row does that for it."""
        if not row.messages or row.messages[-1].role != "user":
            first = await self.reply(None)
            if not isinstance(first, Message):
                raise ResponseQualityError("The simulated user left without saying anything.")
            row.messages.append(first)

    async def reply(self, heard: str | None) -> Message | TerminationReason:
        """Its next message, or why there is none."""
        if self._has_left or (self._policy is None and not self._script):
            return TerminationReason.USER_STOP
        if self._turns_left == 0:
            return TerminationReason.MAX_STEPS
        if self._turns_left is not None:
            self._turns_left -= 1
        if self._policy is None:
            return Message(role="user", content=self._script.pop(0))
        if heard is not None or len(self._seen) == 1:
            self._note("(You speak first.)" if heard is None else heard.strip() or "(No reply.)", own=False)
        with waiting():
            said = await with_retries(self._ask, self._retries)
        # Models often agree to something and leave in one breath. The agent still gets to act on it.
        text, stop, _ = said.partition(_STOP)
        self._has_left = bool(stop)
        return Message(role="user", content=text.strip()) if text.strip() else TerminationReason.USER_STOP

    async def _ask(self) -> str:
        assert self._policy is not None
        turn = await self._policy.complete(self._seen)
        said = turn.message.answer
        if turn.finish_reason == "length" and _STOP not in said:
            raise ResponseQualityError("The simulated user's message was cut off. Raise its max_tokens.")
        if not said.strip():
            raise ResponseQualityError("The simulated user's message is empty.")
        self._seen.append(turn.message)
        return said

    def _note(self, text: str, *, own: bool) -> None:
        """To its model, the roles are the other way round."""
        if own and len(self._seen) == 1:
            self._seen.append(Message(role="user", content="(You speak first.)"))
        self._seen.append(Message(role="assistant" if own else "user", content=text))


def _field(given: Any, name: str, row: EvaluationRow) -> Any:
    if given is not None:
        return given(row) if callable(given) else given
    columns = row.input_metadata.dataset_info or {}
    return next((value for column, value in columns.items() if str(column).lower() == name), None)


def _brief(user: SimulatedUser, row: EvaluationRow) -> str:
    persona, goal = _field(user.persona, "persona", row), _field(user.goal, "goal", row)
    if not goal:
        raise DatasetError("The simulated user has no goal. Add a goal column to the dataset, or pass goal=.")
    parts = [
        user.instructions or _INSTRUCTIONS,
        persona and f"Who you are: {persona}",
        f"Your goal: {goal}",
        _HOW_TO_END,
    ]
    return "\n\n".join(filter(None, parts))


def _script_of(user: SimulatedUser, row: EvaluationRow) -> list[str]:
    script = _field(user.script, "script", row)
    if not (isinstance(script, list | tuple) and all(isinstance(line, str) and line.strip() for line in script)):
        raise DatasetError(
            f"The simulated user's script is {script!r:.80}. Give a list of messages, in a script column or as "
            "script=, or give SimulatedUser a model."
        )
    return list(script)


def checked_user(user: object) -> SimulatedUser | None:
    if user is None or isinstance(user, SimulatedUser):
        return user
    raise ConfigurationError(f"user is a {type(user).__name__}. Give a SimulatedUser.")


class WithUser(Environment):
    """Where `inner` would end on a reply that calls no tool, the user answers it."""

    def __init__(self, inner: Environment, user: SimulatedUser, config: RolloutProcessorConfig) -> None:
        self._inner = inner
        self._user = user
        self._config = config

    async def reset(self, row: EvaluationRow) -> Opening:
        self._side = UserSide(self._user, row, self._config)
        await self._side.open(row)
        return await self._inner.reset(row)

    async def step(self, message: Message) -> Step:
        if message.tool_calls:
            return await self._inner.step(message)
        reply = await self._side.reply(message.answer)
        return Step(messages=[reply]) if isinstance(reply, Message) else Step(done=True, reason=reply)

    async def _look_at_world(self, look: Callable[[Any], Any]) -> Any:
        return await self._inner._look_at_world(look)

    async def aclose(self) -> None:
        await self._inner.aclose()
