"""A session, as a conversation: observations become messages, and replies become actions or tool calls."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

from eval_protocol._secrets import scrub
from eval_protocol.actions import ActionError, ActionFormat, Constraint
from eval_protocol.environments._environment import Environment, Opening, Step
from eval_protocol.environments._notices import Notices
from eval_protocol.environments._observations import has_bitmap, plain, readable
from eval_protocol.environments._prompts import ObservationWriter, as_text
from eval_protocol.environments._seeds import apart_from_seed, reset_arguments
from eval_protocol.environments._session import RefusedActionError, Result, Session
from eval_protocol.environments._steps._mistakes import Mistake, Mistakes, OnEnvError, check_settings
from eval_protocol.environments._steps._replies import ReplyReader
from eval_protocol.environments._steps._session_tools import SessionTools, is_tool_style, read_output
from eval_protocol.environments._tools import tool_names, user_message
from eval_protocol.environments._workers import Worker
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError, UnavailableError
from eval_protocol.models import EvaluationRow, Message

_NO_TOOLS = "Error: There are no tools. Reply in text."

PromptBuilder = Callable[[Any, int, list[str]], Any]
SessionOpener = Callable[[EvaluationRow, Worker, AsyncExitStack], Awaitable[Session]]


@dataclass(frozen=True, kw_only=True)
class Dialogue:
    """How the user wants an environment put to the model."""

    prompt_builder: PromptBuilder | None = None
    action_parser: Callable[[Any], Any] | None = None
    action_format: ActionFormat | None = None
    constrain: bool = False
    images: bool = False
    invalid_action_reward: float | None = None
    on_env_error: OnEnvError | None = None

    def __post_init__(self) -> None:
        check_settings(self.invalid_action_reward, self.on_env_error)
        if self.action_format is not None and not isinstance(self.action_format, ActionFormat):
            raise ConfigurationError(
                f"action_format is {self.action_format!r:.80}. Give a format from eval_protocol.actions."
            )


class SteppedEnvironment(Environment):
    def __init__(
        self, open_session: SessionOpener, dialogue: Dialogue, notices: Notices, worker: Worker | None = None
    ) -> None:
        self._open_session = open_session
        self._dialogue = dialogue
        self._notices = notices
        self._worker = worker or Worker()
        self._closing = AsyncExitStack()
        self._closing.callback(self._worker.stop)
        self._tools: SessionTools | None = None
        self._writer = ObservationWriter()
        self._history: list[str] = []
        self._mistakes = Mistakes(dialogue.invalid_action_reward, dialogue.on_env_error, notices)

    async def reset(self, row: EvaluationRow) -> Opening:
        dialogue, arguments = self._dialogue, reset_arguments(row)
        self._row = row
        self._closing.enter_context(self._notices.playing())
        session = self._session = await self._open_session(row, self._worker, self._closing)
        self._closing.push_async_callback(session.aclose)
        result = await session.reset(arguments)
        reads_by_default = dialogue.action_parser is None and dialogue.action_format is None
        if reads_by_default and session.action_schema is None:
            result = await session.look_for_tools(arguments, result)
        if result.done:
            raise FailedPreconditionError("The environment says that the episode is over before the first action.")
        self._has_tools = is_tool_style(session.action_schema)
        observation = await self._stored(result)
        self._check_seed(session, row, arguments, observation)
        prompt = await self._prompt(result, observation)
        if prompt is None and not any(message.role == "user" for message in row.messages):
            prompt = Message(role="user", content="Begin.")
        opening = {"messages": [prompt] if prompt else [], "observation": observation, "info": {"reset": arguments}}
        if reads_by_default and self._has_tools:
            self._tools = SessionTools(session, self._mistakes, images=dialogue.images)
            return Opening(**opening, tools=await self._tools.offer(row), constraint=self._constraint(None))
        self._reader = ReplyReader(session, dialogue.action_format, dialogue.action_parser, self._worker)
        return Opening(
            **opening, instructions=self._reader.instructions, constraint=self._constraint(self._reader.format)
        )

    def _check_seed(self, session: Session, row: EvaluationRow, arguments: dict[str, Any], observation: Any) -> None:
        given = (row.input_metadata.dataset_info or {}).get("reset") or {}
        # A class of the user's own that takes no seed is most often deterministic, and is only watched.
        if session.drops_seed and "seed" in arguments and ("seed" in given or not session.takes_text):
            self._notices.seed_is_ignored("its reset takes none")
        row_id, seed = row.input_metadata.row_id, arguments.get("seed")
        self._watch = self._notices.watch(apart_from_seed(row), row_id, seed, session.insides)
        self._watch.saw(None, observation)

    def _constraint(self, action_format: ActionFormat | None) -> Constraint | None:
        if not self._dialogue.constrain:
            return None
        if action_format is None:
            raise ConfigurationError("constrain=True needs an action_format, which says what a reply must look like.")
        return action_format.constraint

    async def step(self, message: Message) -> Step:
        if self._tools is not None:
            return await self._tools.step(message)
        # Chat APIs refuse a history in which a tool call has no result.
        stray = [Message(role="tool", tool_call_id=call.id, content=_NO_TOOLS) for call in message.tool_calls or ()]
        try:
            if stray and not message.answer.strip():
                self._refuse_calls(message)
            action = await self._reader.read(message, constrained=self._dialogue.constrain)
        except ActionError as error:
            return self._feedback(self._mistakes.judge(error), stray)
        recorded = plain(action)
        try:
            result = await self._session.step(action)
        except Exception as error:  # noqa: BLE001  (raised again unless it is the model's)
            mistake = self._mistakes.judge(error)
            if isinstance(error, RefusedActionError):
                mistake = self._refusal(mistake)
            return self._feedback(mistake, stray, recorded if mistake.raised else None)
        self._mistakes.taken(result)
        self._note(_short(recorded), result.reward)
        observation = await self._stored(result)
        self._watch.saw(recorded, observation, result.reward, result.done)
        messages = stray
        if not result.done:
            messages = [*stray, await self._prompt(result, observation) or Message(role="user", content="(no output)")]
        return Step(
            messages=messages,
            done=result.done,
            reason=result.reason,
            reward=result.reward,
            action=recorded,
            observation=observation,
            info=result.info,
        )

    def _refuse_calls(self, message: Message) -> None:
        """A reply of tool calls alone has no action in it, and an empty one must not be played in its place."""
        offered, session = tool_names(self._row.tools or ()), self._session
        called = [call.function.name for call in message.tool_calls or () if call.function.name in offered]
        if called and session.action_schema is None and not session.takes_text:
            raise ConfigurationError(
                f"The model called {called[0]}, one of the row's tools, but this environment lists none and has no "
                "schema that takes calls. Leave the row's tools out, and have calls written as text: action_format."
            )
        raise ActionError("Your reply had only tool calls. Write your action as text.")

    def _refusal(self, mistake: Mistake) -> Mistake:
        text = f"The action was refused: {mistake.text}"
        if self._dialogue.action_parser is not None:
            self._notices.warn(
                "refused", f"An action from action_parser does not fit the environment, and the model is told: {text}"
            )
        return replace(mistake, text=text)

    def _feedback(self, mistake: Mistake, stray: list[Message], action: Any = None) -> Step:
        self._note("(invalid)", mistake.reward)
        text = f"Error: {mistake.text}" if mistake.raised else mistake.text
        return Step(
            messages=stray if mistake.ends else [*stray, Message(role="user", content=text)],
            done=mistake.ends is not None,
            reason=mistake.ends,
            reward=mistake.reward,
            action=action,
            info={"invalid_action": text, **({"env_error": mistake.text} if mistake.raised else {})},
        )

    def _note(self, action: str, reward: float | None) -> None:
        self._history.append(f"Step {len(self._history) + 1}: {action} -> reward {reward or 0:+.2f}")

    async def _stored(self, result: Result) -> Any:
        observation = result.observation
        return await self._worker.call(plain, observation) if has_bitmap(observation) else plain(observation)

    async def _prompt(self, result: Result, observation: Any) -> Message | None:
        if self._history and self._has_tools:
            output = read_output(observation)
            text, images = output.text, list(output.images)
        else:
            text, images = self._writer.write(observation)
        if not self._dialogue.images:
            images = []
        if (build := self._dialogue.prompt_builder) is None:
            return user_message(text, images) if text or images else None
        content = await self._worker.call(build, readable(result.observation), len(self._history) + 1, [*self._history])
        if isinstance(content, str):
            return user_message(content, images)
        if not isinstance(content, list):
            raise ConfigurationError(
                f"prompt_builder returned {content!r:.80}. It should return text or a list of parts."
            )
        return Message(role="user", content=[{"text": part} if isinstance(part, str) else part for part in content])  # type: ignore[misc]

    async def _look_at_world(self, look: Callable[[Any], Any]) -> Any:
        return await self._session.look_at_world(look)

    async def _hidden_state(self) -> tuple[Any, bool]:
        with suppress(UnavailableError):  # A server need not have any.
            if (state := await self._session.state()) is not None:
                return state, True
        return self._session.insides(), False

    async def _settle(self, stepping_aside: AbstractAsyncContextManager[object]) -> None:
        await self._mistakes.settle(self._row, stepping_aside)

    async def aclose(self) -> None:
        try:
            await self._closing.aclose()
        except Exception as error:  # noqa: BLE001  (it must neither spoil a finished episode nor hide why one failed)
            self._notices.warn("close", scrub(f"Closing the environment failed: {error!r}"))


def _short(action: Any) -> str:
    """An action with one field reads best as that field's value."""
    if isinstance(action, dict):
        action = {name: value for name, value in action.items() if name != "metadata"}
        if len(action) == 1:
            (action,) = action.values()
    return as_text(action)
