"""Messages to prompt ids, and sampled ids to a message, by a tokenizer's chat template."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from eval_protocol._dialects import arguments_object, well_formed
from eval_protocol.exceptions import ConfigurationError, InvalidArgumentError
from eval_protocol.models import REASONING_TOKENS, FunctionCall, Message, ToolCall, is_text, part_name, split_reasoning
from eval_protocol.policies._local.tool_syntax import CLOSE, OPEN, CallReader, Tools, read_bare, read_tagged

_MARKERS = (OPEN, CLOSE, *REASONING_TOKENS)
_PROBE_CALL = FunctionCall(name="probe_tool", arguments='{"word": "yes"}')
_PROBE_PARAMETERS = {"type": "object", "properties": {"word": {"type": "string", "description": "Any word."}}}
_PROBE_TOOLS = [
    {"type": "function", "function": {"name": "probe_tool", "description": "A test.", "parameters": _PROBE_PARAMETERS}}
]
_PROBE_REPLY = Message(role="assistant", content="probe reply")
_PROBE_MESSAGES = [
    Message(role="user", content="Call it."),
    # Mistral's templates insist on an id of nine characters.
    Message(role="assistant", tool_calls=[ToolCall(id="probe0001", function=_PROBE_CALL)]),
]


class ChatTemplate:
    def __init__(self, tokenizer: Any, options: Mapping[str, Any] | None = None, *, processor: Any = None) -> None:
        """`options` are the template's variables, such as enable_thinking. A `processor` lets it place images."""
        self._tokenizer = tokenizer
        self._processor = processor
        self._renderer = processor or tokenizer
        self._options = dict(options or {})
        self._name = tokenizer.name_or_path or "the model"
        source = self._options.get("chat_template") or self._renderer.chat_template
        if not source:
            raise ConfigurationError(f"{self._name} has no chat template. Use a chat model, or give chat_template.")
        if unused := [name for name in self._options if name != "chat_template" and name not in str(source)]:
            raise ConfigurationError(f"The chat template of {self._name} does not use {', '.join(unused)}.")
        special = {index: token.content for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._hidden = {index: text for index, text in special.items() if text not in _MARKERS}
        self._has_own_parser = bool(getattr(tokenizer, "response_template", None))

    def render(
        self, messages: Sequence[Message], tools: Tools | None = None, *, add_generation_prompt: bool = True
    ) -> str:
        if (tools or any(message.tool_calls for message in messages)) and not self._handles_tools:
            raise ConfigurationError(
                f"tools cannot be used with {self._name}: its chat template has no tool calls in a known syntax. "
                "Use a model trained for tools, such as Qwen3, or an action format."
            )
        for message in messages:
            refuse_other_parts(message, self._name)
        if self._processor is None and any(image_urls(message) for message in messages):
            raise ConfigurationError(f"A message holds an image (image_url), and {self._name} takes only text here.")
        return self._render(messages, tools, add_generation_prompt)

    def encode(
        self, messages: Sequence[Message], tools: Tools | None = None, *, add_generation_prompt: bool = True
    ) -> list[int]:
        text = self.render(messages, tools, add_generation_prompt=add_generation_prompt)
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def decode(
        self,
        prompt_ids: Sequence[int],
        completion_ids: Sequence[int],
        tools: Tools | None = None,
        *,
        stop: Sequence[str] = (),
        constrained: bool = False,
    ) -> Message:
        """The reply, up to the first stop string. Calls are read only if there are `tools`."""
        text = self._text([token for token in completion_ids if token not in self._hidden])
        cuts = [text.index(string) for string in stop if string in text]
        text = text[: min(cuts, default=len(text))]
        if constrained:
            return Message(role="assistant", content=text)
        thinking = self._text(prompt_ids[-8:]).rstrip().endswith("<think>")
        reasoning, answer = split_reasoning(text, already_open=thinking)
        message = self._parse(prompt_ids, completion_ids, tools, stop if cuts else ()) if self._has_own_parser else None
        if message is None:
            rest, calls = self._call_reader(answer, tools) if tools and self._call_reader else (answer, [])
            message = _reply(rest, reasoning, calls)
        # A block that the model opened itself is part of what it wrote, as it is on a server.
        if not thinking and (block := text[: len(text) - len(answer)]):
            message.content, message.reasoning_content = block + message.answer, None
        return message

    def end_of_turn_id(self) -> int | None:
        """The added token that closes a last reply, if there is one. TRL finds it in the same way."""
        try:
            text = self.render([_PROBE_MESSAGES[0], _PROBE_REPLY], add_generation_prompt=False)
        except InvalidArgumentError:
            return None
        ids = self._tokenizer.encode(text.partition(_PROBE_REPLY.text)[2], add_special_tokens=False)
        last = next((token for token in reversed(ids) if self._text([token]).strip()), None)
        return last if last in self._tokenizer.added_tokens_decoder else None

    def _text(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def _parse(
        self, prompt_ids: Sequence[int], ids: Sequence[int], tools: Tools | None, stop: Sequence[str]
    ) -> Message | None:
        """By the tokenizer's response template. None when that cannot read the reply."""
        reply: str | list[int] = list(ids)
        if stop:
            text = self._text(ids)
            reply = text[: min((text.index(string) for string in stop if string in text), default=len(text))]
        try:
            parsed = self._tokenizer.parse_response(reply, prefix=list(prompt_ids), tools=tools and list(tools))
            calls = [FunctionCall.model_validate(call["function"]) for call in parsed.get("tool_calls") or ()]
        except (ValueError, LookupError, TypeError):
            return None
        reasoning = parsed.get("reasoning_content") or parsed.get("thinking")
        return _reply(parsed.get("content") or "", reasoning, calls) if tools or not calls else None

    def _render(self, messages: Sequence[Message], tools: Tools | None, add_generation_prompt: bool) -> str:
        from jinja2 import TemplateError

        try:
            text = self._renderer.apply_chat_template(
                [_template_message(message, as_parts=self._processor is not None) for message in messages],
                tools=list(tools) if tools else None,
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
                **self._options,
            )
        except (TemplateError, TypeError, ValueError) as error:
            problem = f"The chat template of {self._name} refused the messages: {error}"
            raise InvalidArgumentError(problem, permanent=True) from error
        return well_formed(text)

    @functools.cached_property
    def _probe(self) -> str | None:
        """How the template writes a tool call, or None when it does not tell the model about tools."""
        try:
            prompt = self._render(_PROBE_MESSAGES[:1], _PROBE_TOOLS, True)
            whole = self._render(_PROBE_MESSAGES, _PROBE_TOOLS, False)
        except InvalidArgumentError:
            return None
        if _PROBE_CALL.name not in prompt:
            return None
        shared = next((i for i, (a, b) in enumerate(zip(prompt, whole, strict=False)) if a != b), len(prompt))
        # Where the prompt opens a think block and the history has none, they part inside a tag.
        reply = whole[len(whole[:shared].removesuffix("<t").removesuffix("<")) :]
        return functools.reduce(lambda text, hidden: text.replace(hidden, ""), self._hidden.values(), reply)

    @functools.cached_property
    def _call_reader(self) -> CallReader | None:
        readers = (read_tagged, read_bare)
        return next((read for read in readers if read(self._probe or "", _PROBE_TOOLS)[1] == [_PROBE_CALL]), None)

    @property
    def _handles_tools(self) -> bool:
        return self._probe is not None and (self._has_own_parser or self._call_reader is not None)


def image_urls(message: Message) -> list[str]:
    parts = message.content if isinstance(message.content, list) else []
    return [str(part["image_url"].get("url")) for part in parts if part["type"] == "image_url"]


def refuse_other_parts(message: Message, taker: str) -> None:
    """A chat template has a place for text and images. Anything else would vanish from the prompt."""
    for part in message.content if isinstance(message.content, list) else ():
        if not (is_text(part) or part["type"] == "image_url"):
            raise ConfigurationError(
                f"A message holds a part of type {part['type']!r} ({part_name(part)}), and {taker} takes only text "
                "and image_url parts here. Remove it or turn it into text, for example with preprocess_fn."
            )


def _template_message(message: Message, *, as_parts: bool) -> dict[str, Any]:
    plain: dict[str, Any] = message.dump_mdoel_for_chat_completion_request() | {"content": message.text}
    if as_parts:
        parts: list[Any] = (
            message.content if isinstance(message.content, list) else [{"type": "text", "text": message.text}]
        )
        plain["content"] = [{"type": "text", "text": p["text"]} if is_text(p) else {"type": "image"} for p in parts]
    if message.reasoning_content:
        plain["reasoning_content"] = message.reasoning_content
    if not message.tool_calls:
        plain.pop("tool_calls", None)
    for call in plain.get("tool_calls", ()):
        call["function"]["arguments"] = arguments_object(call["function"]["arguments"]) or {}
    return plain


def _reply(content: str, reasoning: str | None, calls: list[FunctionCall]) -> Message:
    tool_calls = [ToolCall(function=call) for call in calls]
    return Message(role="assistant", content=content, reasoning_content=reasoning, tool_calls=tool_calls or None)
