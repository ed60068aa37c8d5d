"""Rows to a trainer's dataset, and its prompts back to rows. A rollout function sees nothing but the prompt."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from eval_protocol._spec import Case, Dataset, Evaluation
from eval_protocol.environments import image_part
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow, InputMetadata, Message, digest
from eval_protocol.policies import open_image, refuse_other_parts
from eval_protocol.rollouts import description_of
from eval_protocol.training._batches import Task, pictures_in, urls_in

_KEY = "ep_row"


def bare_task(prompt: Any, step: int, reset: dict[str, Any] | None = None) -> Task:
    """A prompt without a row. Its id gives the environment's seed, so a group shares a task and steps do not."""
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    messages = [Message.model_validate({**message, "content": _content(message.get("content"))}) for message in given]
    # An empty prompt is a placeholder, for environments that supply the whole task.
    messages = [message for message in messages if message.content or message.tool_calls]
    key = digest([step, [message.dump_mdoel_for_chat_completion_request() for message in messages]])[:16]
    row = EvaluationRow(messages=messages, input_metadata=InputMetadata(row_id=key))
    if reset:
        row.input_metadata.dataset_info = {"reset": reset}
    return Task(key, partial(copy.deepcopy, row), messages if pictures_in(prompt) else [])


def _content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return [
        image_part(part["image"])
        if part.get("image")
        else {name: value for name, value in part.items() if value is not None}
        for part in content
    ]


class EvalPrompts:
    """An eval's rows. The first message of each prompt names its row, in a key that chat templates ignore."""

    def __init__(self, evaluation: Evaluation, case: Case, *, in_a_mix: bool = False) -> None:
        self.rows = Dataset(evaluation, case)
        self._name = evaluation.name
        self._prefix = f"{self._name}/{self.rows.digest}" if in_a_mix else self.rows.digest
        self._system_prompt = case.members[0].get("system_prompt")
        self._drops_answers = description_of(evaluation.rollout_processor).drops_answers

    def shown(self, row: EvaluationRow) -> list[Message]:
        """What a trainer that generates by itself must show the model, for a single turn to be the eval's."""
        messages = list(row.messages)
        while self._drops_answers and messages and messages[-1].role == "assistant":
            messages.pop()
        if self._system_prompt and not any(message.role == "system" for message in messages):
            messages.insert(0, Message(role="system", content=self._system_prompt))
        return messages or [Message(role="user")]

    def _prompt(self, index: int, messages: list[Message], as_parts: bool) -> list[dict[str, Any]]:
        return [
            {
                "role": message.role,
                "content": _parts(message, as_parts),
                _KEY: "" if place else f"{self._prefix}:{index}",
            }
            for place, message in enumerate(messages)
        ]

    def task(self, prompt: Any, step: int) -> Task:
        dataset, _, index = key_of(prompt).rpartition(":")
        if dataset != self._prefix:
            raise ConfigurationError(
                f"A prompt is not from the dataset of {self._name}, so its row is unknown. Train on the `dataset` that "
                "came with this rollout or reward function; select, filter and shuffle are fine."
            )
        shown = self.shown(self.rows[int(index)])
        same_text = [(m["role"], text_of(m)) for m in prompt] == [(m.role, m.text) for m in shown]
        if not same_text or len(pictures_in(prompt)) != len(urls_in(shown)):
            raise ConfigurationError(
                f"A prompt was changed after it was made from a row of {self._name}, and episodes are played from the "
                "row. Make the change in the eval, for example with preprocess_fn."
            )
        return self.task_at(int(index), shown)

    def task_at(self, index: int, shown: list[Message]) -> Task:
        return Task(f"{self._prefix}:{index}", partial(self.rows.__getitem__, index), shown if urls_in(shown) else [])


def key_of(prompt: Any) -> str:
    return "" if isinstance(prompt, str) else str(prompt[0].get(_KEY) or "")


def dataset_of(chosen: Sequence[tuple[EvalPrompts, int]]) -> Any:
    """From rows by their eval and their place in it."""
    import datasets

    shown, ids = [], []
    for prompts, index in chosen:
        shown.append(prompts.shown(row := prompts.rows[index]))
        ids.append(row.input_metadata.row_id)
    has_images = any(map(urls_in, shown))
    columns: dict[str, Any] = {
        "prompt": [
            prompts._prompt(index, messages, has_images)
            for (prompts, index), messages in zip(chosen, shown, strict=True)
        ],
        "row_id": ids,
    }
    if len(set(names := [prompts._name for prompts, _ in chosen])) > 1:
        columns["eval"] = names
    if has_images:
        columns["images"] = [[open_image(url) for url in urls_in(messages)] for messages in shown]
    return datasets.Dataset.from_dict(columns)


def _parts(message: Message, as_parts: bool) -> str | list[dict[str, Any]]:
    refuse_other_parts(message, "a trainer's dataset")
    if not as_parts:
        return message.text
    parts = message.content if isinstance(message.content, list) else [{"type": "text", "text": message.text}]
    return [
        {"type": "image", "text": ""} if p["type"] == "image_url" else {"type": "text", "text": p["text"]}
        for p in parts
    ]


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
