"""A rollout's training samples, token by token. Rows hold ids, so text needs the model's tokenizer on this machine."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eval_protocol.models import EvaluationRow
from eval_protocol.server._shapes import Token, Tokens
from eval_protocol.tokens import Sample, row_to_samples

_FILE = "tokenizer.json"
_LONGEST_CHARACTER = 4


def token_view(row: EvaluationRow) -> Tokens:
    in_loss = _in_loss(row)
    masked = _why_masked(row) if in_loss == 0 else None
    try:
        samples = row_to_samples(row)
    except ValueError as refusal:
        # The trainer has what a row cannot hold, such as the pixels of an image.
        trained = f"It was trained on, but its tokens cannot be shown. {row.execution_metadata.token_error or ''}"
        return Tokens(samples=[], note=trained.strip() if in_loss else str(refusal), in_loss=in_loss, masked=masked)
    model = str(row.input_metadata.completion_params.get("model") or "")
    try:
        tokenizer, note = _load(_find(model)), None
    except ImportError:
        tokenizer, note = None, "These are token ids. To see their text, run `pip install 'tokenizers<1'`."
    except LookupError:
        where = "as a folder or in the Hugging Face cache"
        tokenizer, note = None, f"These are token ids, since the tokenizer of {model!r} is not on this machine {where}."
    return Tokens(samples=[_tokens(sample, tokenizer) for sample in samples], note=note, in_loss=in_loss, masked=masked)


def _in_loss(row: EvaluationRow) -> int | None:
    if (training := row.execution_metadata.training) is None:
        return None
    # Rows from before the count was kept were masked all the same.
    return training.tokens_in_loss if row.get_outcome() in ("scored", "running") else 0


def _why_masked(row: EvaluationRow) -> str:
    if (training := row.execution_metadata.training) and training.replaced:
        return "Its group had no variance, and dynamic sampling trained on another in its place."
    if row.get_score() is None:
        return "A rollout with no score is masked."
    return "A validation rollout never is, nor with mask_truncated_completions one that was cut off."


def _find(model: str) -> str:
    """A local file. Nothing is downloaded, since the name comes from a stored row."""
    from huggingface_hub import try_to_load_from_cache

    for name in filter(None, (model.partition("/")[2], model)):
        try:
            local = Path(name) / _FILE
            found = str(local) if local.is_file() else try_to_load_from_cache(name, _FILE)
        except (OSError, ValueError):  # Not a path, or not a repository's name.
            continue
        if isinstance(found, str):
            return found
    raise LookupError(model)


@functools.lru_cache(maxsize=1)
def _load(path: str) -> Any:
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_buffer(Path(path).read_bytes())
    except AttributeError as error:  # Version 1.0 has another interface.
        raise ImportError from error
    except (OSError, ValueError) as error:
        raise LookupError(path) from error


def _pieces(ids: Sequence[int], tokenizer: Any) -> list[str | None]:
    """Each id's text. A character that spans several ids belongs to the last of them."""
    if tokenizer is None or not all(0 <= token < tokenizer.get_vocab_size() for token in (min(ids), max(ids))):
        return [None] * len(ids)
    decode = functools.partial(tokenizer.decode, skip_special_tokens=False)
    pieces: list[str | None] = []
    # Some tokenizers drop the space before a text's first word, so each piece is decoded after the one before it.
    context = start = 0
    for end in range(1, len(ids) + 1):
        piece = decode(ids[context:end])[len(decode(ids[context:start])) :]
        unfinished = piece.endswith("\N{REPLACEMENT CHARACTER}") and end - start < _LONGEST_CHARACTER
        pieces.append("" if unfinished else piece)
        if not unfinished:
            context, start = start, end
    return pieces


def _tokens(sample: Sample, tokenizer: Any) -> list[Token]:
    ids, start = sample.prompt_ids + sample.completion_ids, len(sample.prompt_ids)
    tokens = []
    for place, (token, text) in enumerate(zip(ids, _pieces(ids, tokenizer), strict=True)):
        sampled = place >= start and bool(sample.loss_mask[place - start])
        logprob = sample.logprobs[place - start] if sampled and sample.logprobs else None
        tokens.append(Token(id=token, text=text, sampled=sampled, logprob=logprob))
    return tokens
