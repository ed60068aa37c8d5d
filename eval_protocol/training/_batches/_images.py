"""Images in training: where they are found, and what a model must be given beside the ids that stand for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eval_protocol.models import Message
from eval_protocol.policies import encode_with_images, image_urls, open_image

PER_TOKEN = ("token_type_ids", "mm_token_type_ids")


def urls_in(messages: Sequence[Message]) -> list[str]:
    return [url for message in messages for url in image_urls(message)]


def pictures_in(prompt: Any) -> list[Any]:
    """The images that TRL has put into a prompt."""
    contents = [] if isinstance(prompt, str) else [message.get("content") for message in prompt]
    return [part["image"] for parts in contents if isinstance(parts, list) for part in parts if part.get("image")]


@dataclass(frozen=True)
class Images:
    """Those of one sequence of ids."""

    urls: list[str]
    text: str
    """A rendered prompt with a place for each, which a processor insists on."""
    marks: Mapping[str, list[int]]
    """For models that are told which tokens are an image's. What comes after these marks is text."""

    def marks_for(self, length: int) -> dict[str, list[int]]:
        return {name: marks[:length] + [0] * (length - len(marks)) for name, marks in self.marks.items()}


class ImageReader:
    """One episode's. It keeps only the latest pixels, or a long episode would hold the square of its screenshots."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self._latest: tuple[list[str], dict[str, Any]] = [], {}

    def encode(self, text: str, urls: list[str]) -> tuple[list[int], Images]:
        ids, inputs = encode_with_images(self._processor, text, [open_image(url) for url in urls])
        marks = {name: inputs.pop(name)[0].tolist() for name in PER_TOKEN if name in inputs}
        self._latest = urls, inputs
        return ids, Images(urls, text, marks)

    def pixels(self, images: Images) -> dict[str, Any]:
        """The model's inputs that do not depend on the tokens."""
        if self._latest[0] != images.urls:
            self.encode(images.text, images.urls)
        return self._latest[1]

    def inputs(self, images: Images, length: int) -> dict[str, Any]:
        import torch

        return self.pixels(images) | {name: torch.tensor([marks]) for name, marks in images.marks_for(length).items()}
