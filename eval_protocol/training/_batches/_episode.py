"""An episode in training as sequences of ids. A call that extends another goes on in its sample, and any other call
starts one: a sub-agent's, or the first after a history was compacted."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import Message
from eval_protocol.policies import Sampled, Tools
from eval_protocol.tokens import Sample
from eval_protocol.training._batches._images import ImageReader, Images, urls_in
from eval_protocol.training._batches._transcript import Chat, Rendered, warn_of_rewriting

USE_OUR_TRAINER = "Use eval_protocol.training.EpisodeGRPOTrainer in its place, as `ep train` does."

Splitting = Literal["never", "where_needed", "as_evaluated"]
"""A plain GRPOTrainer takes one sample, with the images of its dataset. The others take any."""


@dataclass(eq=False)
class Strand:
    """A sample as it grows."""

    ids: list[int]
    prompt_length: int
    images: Images | None
    turns: list["Spoken"] = field(default_factory=list)

    def sample(self) -> Sample:
        start, length = self.prompt_length, len(self.ids) - self.prompt_length
        logprobs, mask = [0.0] * length, [0] * length
        for turn in self.turns:
            if turn.is_played:
                span = slice(turn.end - start - len(turn.logprobs), turn.end - start)
                logprobs[span], mask[span] = turn.logprobs, [1] * len(turn.logprobs)
        return Sample(self.ids[:start], self.ids[start:], logprobs, mask)


@dataclass(eq=False, kw_only=True)
class Spoken:
    """A call, by the place of its reply in a strand."""

    strand: Strand
    end: int
    logprobs: list[float]
    reply: Message
    tools: Tools | None
    rendered: Rendered
    was_cut_off: bool
    is_played: bool = True

    @property
    def is_last(self) -> bool:
        return self.end == len(self.strand.ids)


@dataclass(frozen=True, kw_only=True)
class Prompt:
    ids: list[int]
    images: Images | None
    joins: Strand | None
    history: int
    tools: Tools | None
    rendered: Rendered


class Episode:
    def __init__(
        self,
        *,
        place: int,
        seed: int,
        max_length: int | None,
        with_images: Sequence[Message],
        splitting: Splitting,
        reader: ImageReader,
    ) -> None:
        self.place = place
        """In this process's batch."""
        self.max_length = max_length
        """For everything after the first prompt of each sample, the environment's tokens included."""
        self.reader = reader
        self.turns: list[Spoken] = []
        self.one_at_a_time = asyncio.Lock()
        """A round samples one turn of an episode, and a turn's room depends on those before it."""
        self._seed = seed
        self._trainers_prompt = with_images
        self._splitting = splitting
        self._used = 0
        self._by_history: dict[int, list[Spoken]] = defaultdict(list)
        self._times_asked: Counter[int] = Counter()

    def strands(self) -> list[Strand]:
        """Those with something to train on. The one that spoke last comes last, since TRL looks at how it ends."""
        latest_first = dict.fromkeys(turn.strand for turn in reversed(self.turns) if turn.is_played)
        return list(latest_first)[::-1]

    def prompt(self, chat: Chat, messages: Sequence[Message], tools: Tools | None) -> Prompt:
        text, urls = chat.template.render(messages, tools), urls_in(messages)
        histories = list(_histories(messages))
        at, parent = self._continued(messages, histories)
        if self._splitting == "never":
            self._check_one_sample(chat, text, urls, tools, parent)
            appends = True
        else:
            appends = self._splitting == "where_needed" and parent is not None and parent.rendered.begins(text)
        if parent and appends:
            ids, marks = self._appended(chat, messages, tools, at, parent)
            images = Images(urls, text, marks) if urls else None
        else:
            ids, images = self.reader.encode(text, urls) if urls else (chat.encode(text), None)
        if self._splitting == "never" and not parent and images and images.marks:
            self._check_placed_alike(chat, text)
        joins = parent.strand if parent and parent.is_last and ids[: parent.end] == parent.strand.ids else None
        return Prompt(
            ids=ids, images=images, joins=joins, history=histories[-1], tools=tools, rendered=Rendered.of(text)
        )

    def room_after(self, prompt: Prompt) -> int | None:
        shown = len(prompt.ids) - len(prompt.joins.ids) if prompt.joins else 0
        return None if self.max_length is None else self.max_length - self._used - shown

    def seed_for(self, prompt: Prompt) -> int:
        """The sampler mixes the prompt in. Asking the same again, as a vote does, is asking for another sample."""
        return self._seed + (self._times_asked[hash(tuple(prompt.ids))] << 48)

    def add(self, prompt: Prompt, sampled: Sampled, reply: Message) -> None:
        strand = prompt.joins or Strand(prompt.ids, len(prompt.ids), None)
        self._used += len(prompt.ids) + len(sampled.ids) - len(strand.ids)
        strand.ids, strand.images = prompt.ids + sampled.ids, prompt.images
        turn = Spoken(
            strand=strand,
            end=len(strand.ids),
            logprobs=sampled.logprobs,
            reply=reply.model_copy(deep=True),
            tools=list(prompt.tools) if prompt.tools else None,
            rendered=prompt.rendered.followed_by(reply),
            was_cut_off=sampled.finish_reason == "length",
        )
        for turns in (self.turns, strand.turns, self._by_history[prompt.history]):
            turns.append(turn)
        self._times_asked[hash(tuple(prompt.ids))] += 1

    def _continued(self, messages: Sequence[Message], histories: list[int]) -> tuple[int, Spoken | None]:
        """The last of our replies in a request, if all that came before it is unchanged."""
        for at in reversed(range(len(messages))):
            if messages[at].role == "assistant" and (turns := self._by_history.get(histories[at])):
                # With room for only one sample, what was sampled stands in for a reply that has been edited.
                same = [turn for turn in turns if self._splitting == "never" or _is_echo(messages[at], turn.reply)]
                return at, max(same, key=lambda turn: turn.is_last, default=None)
        return 0, None

    def _appended(
        self, chat: Chat, messages: Sequence[Message], tools: Tools | None, at: int, parent: Spoken
    ) -> tuple[list[int], dict[str, list[int]]]:
        """What was sampled is kept, and only the new messages are encoded. With the marks of its images."""
        kept, images = parent.strand.ids[: parent.end], parent.strand.images
        tail, urls = chat.text_after_reply(messages, at, tools), urls_in(messages[at + 1 :])
        ids, new = self.reader.encode(tail, urls) if urls else (chat.encode(tail), None)
        skip = chat.already_said(ids, messages[at], ended=kept[-1] in chat.end_ids)
        marks = images.marks_for(len(kept)) if images else {}
        if new:
            marks = {name: marks.get(name, [0] * len(kept)) + more[skip:] for name, more in new.marks.items()}
        return kept + ids[skip:], marks

    def _check_one_sample(
        self, chat: Chat, text: str, urls: list[str], tools: Tools | None, parent: Spoken | None
    ) -> None:
        if urls != urls_in(self._trainers_prompt):
            raise ConfigurationError(
                "The episode shows the model an image (image_url) that is not in the trainer's dataset, such as an "
                f"environment's observation, and this trainer would compute the loss without it. {USE_OUR_TRAINER}"
            )
        if self.turns and not (parent and parent.is_last and parent.tools == (list(tools) if tools else None)):
            raise ConfigurationError(
                "A call does not continue the one before it: it is a sub-agent's, or the processor changed earlier "
                f"messages or the tools. This trainer takes one sequence for an episode. {USE_OUR_TRAINER}"
            )
        if parent and not parent.rendered.begins(text):
            warn_of_rewriting(chat, USE_OUR_TRAINER)

    def _check_placed_alike(self, chat: Chat, text: str) -> None:
        if text != chat.template.render(self._trainers_prompt):
            raise ConfigurationError(
                "This trainer places the model's images by the dataset's prompt, and the episode starts with another "
                f"one, since the environment adds to it or the row has tools. {USE_OUR_TRAINER}"
            )


def _histories(messages: Sequence[Message]) -> Iterator[int]:
    """A mark for what comes before each message, and one for the whole."""
    yield (history := 0)
    for message in messages:
        yield (history := hash((history, message.role, message.text, _calls(message), *urls_in([message]))))


def _is_echo(message: Message, reply: Message) -> bool:
    return message.answer.strip() == reply.answer.strip() and _calls(message) == _calls(reply)


def _calls(message: Message) -> tuple[tuple[str, str], ...]:
    return tuple((call.function.name, call.function.arguments) for call in message.tool_calls or ())
