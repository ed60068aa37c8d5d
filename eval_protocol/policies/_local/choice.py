"""Choosing the next token of every sequence in a batch at once, each by its own settings and its own luck."""

from typing import Any

import numpy
import torch

from eval_protocol.policies._local.sequence import Sequence

_BLOCK = 256
# Sorting a vocabulary takes longer than a small model's whole step, and top_p is nearly always reached among these.
_LIKELIEST = 128


def advance(sequences: list[Sequence], logits: Any) -> None:
    """Give each sequence its next token. `logits` has a row for each, and is used up."""
    temperatures = logits.new_tensor([[sequence.temperature] for sequence in sequences])
    logprobs = (logits / temperatures).log_softmax(-1)
    adjusted = [row for row, sequence in enumerate(sequences) if sequence.adjusts]
    for row in adjusted:
        logits[row] = sequences[row].adjusted(logits[row])
    drawn = [row for row, sequence in enumerate(sequences) if not sequence.greedy]
    if not drawn:
        tokens = logits.argmax(-1)
    else:
        probabilities = (logits / temperatures).softmax(-1) if adjusted else torch.exp(logprobs, out=logits)
        if len(drawn) == len(sequences):
            tokens = _draw(sequences, probabilities)
        else:
            tokens = logits.argmax(-1)
            tokens[drawn] = _draw([sequences[row] for row in drawn], probabilities[drawn])
    chosen = logprobs.gather(1, tokens[:, None])[:, 0]
    for row, (sequence, token, logprob) in enumerate(zip(sequences, tokens.tolist(), chosen.tolist(), strict=True)):
        sequence.accept(token, logprob, logprobs[row] if sequence.request.settings.top_logprobs else None)


def _draw(sequences: list[Sequence], probabilities: Any) -> Any:
    """A race of exponentials, in which the rounding that batching brings changes the winner only in a near tie.

    Blocks of tokens race first, and then the tokens of the winning block, so a draw needs hundreds of random numbers
    and not one for each token of the vocabulary.
    """
    if (least := _least_allowed(sequences, probabilities)) is not None:
        probabilities.masked_fill_(probabilities < least, 0)
    rows, size = probabilities.shape
    if size % _BLOCK:
        probabilities = torch.nn.functional.pad(probabilities, (0, -size % _BLOCK))
    blocks = probabilities.view(rows, -1, _BLOCK)
    waits = torch.from_numpy(numpy.stack([sequence.waits(blocks.shape[1] + _BLOCK) for sequence in sequences]))
    waits = waits.to(probabilities.device).clamp_min(1e-30)
    block = (blocks.sum(-1) / waits[:, _BLOCK:]).argmax(-1)
    inside = (blocks[torch.arange(rows, device=block.device), block] / waits[:, :_BLOCK]).argmax(-1)
    return block * _BLOCK + inside


def _least_allowed(sequences: list[Sequence], probabilities: Any) -> Any:
    """For each row, the probability below which top_k, then top_p, then min_p leave a token out. None if none does."""
    size = probabilities.shape[1]
    settings = [sequence.request.settings for sequence in sequences]
    counts = [one.top_k if 0 < one.top_k < size else 0 for one in settings]
    least = None
    if any(counts) or any(one.top_p < 1 for one in settings):
        top_k = torch.tensor(counts, device=probabilities.device)[:, None]
        top_p = probabilities.new_tensor([[one.top_p] for one in settings])
        least = _least_ranked(probabilities, top_k, top_p, max(_LIKELIEST, *counts))
    if any(one.min_p for one in settings):
        floor = probabilities.new_tensor([[one.min_p] for one in settings]) * probabilities.amax(-1, keepdim=True)
        least = floor if least is None else least.maximum(floor)
    return least


def _least_ranked(probabilities: Any, top_k: Any, top_p: Any, depth: int) -> Any:
    size = probabilities.shape[1]
    ranked = probabilities.topk(min(depth, size)).values
    kth = ranked.gather(1, (top_k - 1).clamp_min(0)) * (top_k > 0)
    mass = (ranked * (ranked >= kth)).cumsum(-1)
    short_of_p = (mass < top_p * torch.where(top_k > 0, mass[:, -1:], 1)).sum(-1, keepdim=True)
    least = torch.where(top_p < 1, ranked.gather(1, short_of_p.clamp_max(ranked.shape[1] - 1)), kth)
    if depth < size and (deeper := ((short_of_p == depth) & (top_p < 1))[:, 0]).any():
        least[deeper] = _least_ranked(probabilities[deeper], top_k[deeper], top_p[deeper], 16 * depth)
    return least
