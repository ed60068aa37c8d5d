"""Images in training. TRL takes them from a dataset's `images` column, and from nowhere else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import Message
from eval_protocol.policies import Tools, encode_with_images, image_urls, open_image
from eval_protocol.training._batches._transcript import Chat

_PER_TOKEN = ("token_type_ids", "mm_token_type_ids")


def urls_in(messages: Sequence[Message]) -> list[str]:
    return [url for message in messages for url in image_urls(message)]


def pictures_in(prompt: Any) -> list[Any]:
    """The images that TRL has put into a prompt."""
    contents = [] if isinstance(prompt, str) else [message.get("content") for message in prompt]
    return [part["image"] for parts in contents if isinstance(parts, list) for part in parts if part.get("image")]


def refuse_uncarried(messages: Sequence[Message], carried: Sequence[str]) -> None:
    if urls_in(messages) != list(carried):
        raise ConfigurationError(
            "The episode shows the model an image (image_url) that is not in the trainer's dataset, such as an "
            "environment's observation. TRL's rollout_func cannot carry it, so the loss would be computed without it. "
            "Use text observations, or put the image in the row's own messages."
        )


@dataclass(frozen=True)
class PromptImages:
    """A first prompt that has images, as the model's processor makes it."""

    prompt_ids: list[int]
    pictures: list[Any]
    inputs: Mapping[str, Any]

    @classmethod
    def of(cls, chat: Chat, messages: Sequence[Message], tools: Tools | None) -> "PromptImages":
        text = chat.template.render(messages, tools)
        pictures = [open_image(url) for url in urls_in(messages)]
        prompt_ids, inputs = encode_with_images(chat.processor, text, pictures)
        return cls(prompt_ids, pictures, inputs)

    @property
    def marks_tokens(self) -> bool:
        """Whether the model is told where the images sit, which TRL works out again from the dataset's prompt."""
        return any(name in self.inputs for name in _PER_TOKEN)

    def inputs_for(self, prompt_ids: Sequence[int]) -> dict[str, Any]:
        """For a later turn, whose added tokens are all text."""
        from torch.nn.functional import pad

        added = len(prompt_ids) - len(self.prompt_ids)
        return {name: pad(value, (0, added)) if name in _PER_TOKEN else value for name, value in self.inputs.items()}
