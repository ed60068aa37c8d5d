"""The exact token ids of a turn, whole and as they are stored."""

from eval_protocol.models._base import Model


class TurnTokens(Model):
    """The exact ids that the model saw and sampled in one turn, with one logprob per sampled id."""

    prompt_ids: list[int]
    completion_ids: list[int]
    logprobs: list[float] | None = None


class TokenDelta(Model):
    """A turn as it is stored, so that a long episode does not repeat its history in every prompt.

    The prompt is the first `reused` ids of an earlier turn's prompt and completion, then `new_prompt_ids`.
    """

    reused: int = 0
    new_prompt_ids: list[int]
    completion_ids: list[int]
    logprobs: list[float] | None = None
    follows: int | None = None
    """The index of that turn, when it is not the one before."""


def token_delta(tokens: TurnTokens, earlier: list[int]) -> TokenDelta:
    """`earlier` is the prompt and completion of the turn that this one may extend."""
    prompt = tokens.prompt_ids
    if prompt[: len(earlier)] == earlier:
        reused = len(earlier)
    else:
        reused = next((i for i, (a, b) in enumerate(zip(earlier, prompt, strict=False)) if a != b), len(prompt))
    return TokenDelta(
        reused=reused, new_prompt_ids=prompt[reused:], completion_ids=tokens.completion_ids, logprobs=tokens.logprobs
    )


def whole_tokens(delta: TokenDelta, earlier: TurnTokens | None) -> TurnTokens:
    shared = (earlier.prompt_ids + earlier.completion_ids)[: delta.reused] if earlier else []
    return TurnTokens(
        prompt_ids=shared + delta.new_prompt_ids, completion_ids=delta.completion_ids, logprobs=delta.logprobs
    )
