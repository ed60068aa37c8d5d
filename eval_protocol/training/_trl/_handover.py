"""Played episodes as a trainer takes them: one line of its batch for each, however many samples it has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from eval_protocol.exceptions import ConfigurationError, InternalError
from eval_protocol.models import POLICY, EvaluationRow, Message
from eval_protocol.tokens import Sample
from eval_protocol.training._batches import Chat, Episode, ImageReader, Images, Splitting, gather, urls_in
from eval_protocol.training._trl._trainer import tokens_in_loss


@dataclass(frozen=True, kw_only=True)
class Played:
    """One of this process's episodes."""

    row: EvaluationRow
    rollout_id: str | None
    """As it was when the episode began."""
    episode: Episode | None
    with_images: Sequence[Message]
    """The trainer's own prompt, if it has images."""


@dataclass(frozen=True)
class Part:
    """A sample, with what else the model must see in order to give its logprobs."""

    sample: Sample
    images: Images | None = None
    reader: ImageReader | None = None
    has_other_images: bool = False
    """TRL, which goes by its dataset, would give the model other images, or place them elsewhere."""


def splitting_of(trainer: Any) -> Splitting:
    return getattr(trainer, "_splitting", "never")


def hand_over(trainer: Any, chat: Chat, played: Sequence[Played], everyones: Sequence[EvaluationRow]) -> dict[str, Any]:
    """What a rollout function returns. `everyones` are the rows of all processes, in the order of their batches."""
    rows = [one.row for one in played]
    parts = [_placeholder(chat, one) if one.row.get_score() is None else _parts(trainer, chat, one) for one in played]
    samples = [[part.sample for part in own] for own in parts]
    check_batch(samples, rows, [one.rollout_id for one in played], trainer.args.max_completion_length)
    lines = list(map(_line, samples))
    counts = chain.from_iterable(gather([tokens_in_loss(trainer, line) for line in lines]))
    # The rows are stored again when their advantages are known.
    for row, count in zip(everyones, counts, strict=True):
        if row.execution_metadata.training:
            row.execution_metadata.training.tokens_in_loss = count
    if splitting_of(trainer) != "never":
        trainer._take_episodes(parts, lines)
    return {
        "prompt_ids": [line.prompt_ids for line in lines],
        "completion_ids": [line.completion_ids for line in lines],
        "logprobs": [line.logprobs for line in lines],
        "env_mask": [line.loss_mask for line in lines],
        "step_rewards": [list((row.execution_metadata.extra or {}).get("step_rewards", ())) for row in rows],
        "eval_score": [row.get_score() for row in rows],
        "rollout_id": [one.rollout_id for one in played],
    }


def _parts(trainer: Any, chat: Chat, played: Played) -> list[Part]:
    episode = played.episode
    if episode:
        # Earlier attempts' calls come first. A reply that an outside agent never got did nothing to earn the reward.
        calls = [call for call in played.row.execution_metadata.calls or () if call.role == POLICY and not call.scoring]
        for turn, call in zip(reversed(episode.turns), reversed(calls), strict=False):
            turn.is_played = not call.discarded
    if episode is None or not (strands := episode.strands()):
        raise ConfigurationError("An episode was scored without a turn of the model, so there is nothing to train.")
    parts = [
        Part(strand.sample(), strand.images, episode.reader, _differ(strand.images, played.with_images))
        for strand in strands
    ]
    last, args, end_id = parts[-1].sample, trainer.args, next(iter(chat.end_ids))
    has_room = sum(len(part.sample.completion_ids) for part in parts) < (args.max_completion_length or math.inf)
    stopped = strands[-1].ids[-1] not in chat.end_ids and not strands[-1].turns[-1].was_cut_off
    if args.mask_truncated_completions and stopped and has_room:
        # It ended on a stop string, and TRL would drop it as cut off.
        parts[-1] = replace(parts[-1], sample=_line([last, Sample([], [end_id], [0.0], [0])]))
    return parts


def _differ(images: Images | None, trainers_prompt: Sequence[Message]) -> bool:
    return bool(images.marks) or images.urls != urls_in(trainers_prompt) if images else bool(trainers_prompt)


def _placeholder(chat: Chat, played: Played) -> list[Part]:
    """For an episode without a score. TRL cannot take an empty one, and needs a place for each of its images."""
    end = [next(iter(chat.end_ids))]
    if not played.with_images:
        return [Part(Sample(end, end, [0.0], [0]))]
    reader = ImageReader(chat.processor)
    prompt, images = reader.encode(chat.template.render(played.with_images), urls_in(played.with_images))
    return [Part(Sample(prompt, end, [0.0], [0]), images, reader)]


def _line(samples: Sequence[Sample]) -> Sample:
    """The completions one after another. Of several, it is no sequence for a model, only a place for their logprobs."""
    return Sample(
        samples[0].prompt_ids,
        [token for sample in samples for token in sample.completion_ids],
        [logprob for sample in samples for logprob in sample.logprobs or ()],
        [counts for sample in samples for counts in sample.loss_mask],
    )


def check_batch(
    episodes: Sequence[Sequence[Sample]],
    rows: Sequence[EvaluationRow],
    played: Sequence[str | None],
    max_length: int | None,
) -> None:
    """TRL pads a short mask with ones and accepts rows in any order, so a fault here would train without a sign."""
    if len(episodes) != len(played) or [row.execution_metadata.rollout_id for row in rows] != list(played):
        raise InternalError("The scored rows are not in the order of the prompts, so this batch is not trained on.")
    for place, (samples, row) in enumerate(zip(episodes, rows, strict=True)):
        if fault := _misshapen(samples, max_length) or _unlike_its_row(samples, row):
            raise InternalError(f"Episode {place} of the batch {fault}, so this batch is not trained on.")


def _misshapen(samples: Sequence[Sample], max_length: int | None) -> str | None:
    for sample in samples:
        ids, mask = sample.completion_ids, sample.loss_mask
        if not (sample.prompt_ids and ids):
            return "has an empty prompt or completion"
        if not len(ids) == len(mask) == len(sample.logprobs or ()):
            return f"has {len(ids)} tokens, a mask of {len(mask)} and {len(sample.logprobs or ())} logprobs"
    length = sum(len(sample.completion_ids) for sample in samples)
    if max_length is not None and length > max_length:
        return f"has {length} tokens, and max_completion_length is {max_length}"
    return None


def _unlike_its_row(samples: Sequence[Sample], row: EvaluationRow) -> str | None:
    """The masks are worked out afresh from the row, where it has all the ids. It has none for a turn with images."""
    if row.get_score() is None:
        return "has no score, and a mask that is not zero" if any(any(s.loss_mask) for s in samples) else None
    if row.execution_metadata.token_error or not (turns := row.get_turn_tokens()):
        return None
    wholes = [sample.prompt_ids + sample.completion_ids for sample in samples]
    unclaimed = [[0] * len(sample.prompt_ids) + sample.loss_mask for sample in samples]
    wrong_mask = "has a mask that is not 1 on exactly the sampled tokens"
    for turn in turns:
        start, stop = len(turn.prompt_ids), len(turn.prompt_ids) + len(turn.completion_ids)
        masks = [
            mask
            for whole, mask in zip(wholes, unclaimed, strict=True)
            if whole[start:stop] == turn.completion_ids and whole[:start] == turn.prompt_ids
        ]
        if (mask := next((mask for mask in masks if all(mask[start:stop])), None)) is None:
            return wrong_mask if masks else "has other tokens than its row"
        mask[start:stop] = [0] * (stop - start)
    return wrong_mask if any(map(any, unclaimed)) else None
