"""A GRPOTrainer for any episode. Importing this imports TRL.

To TRL an episode stays one line of the batch, so every loss type weighs it as one, and every process has as many lines
as the others. Only the logprobs of that line are worked out differently: sample by sample, each in its own context.
"""

from collections.abc import Sequence
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.tokens import Sample
from eval_protocol.training._batches import Splitting
from eval_protocol.training._trl._forward import Forward
from eval_protocol.training._trl._handover import Part
from eval_protocol.training._trl._trainer import require_trl

GRPOTrainer = require_trl().GRPOTrainer

_EPISODES = "eval_protocol_episodes"


class EpisodeGRPOTrainer(GRPOTrainer):  # type: ignore[misc, valid-type]
    """TRL's `GRPOTrainer`, for episodes with sub-agents, a rewritten history, or images from an environment.

    Give it one of our rollout functions. Every sampled token is in the loss once, with its episode's advantage. With
    `step_by_step`, each turn is sampled and trained on the very prompt that an evaluation would show.
    """

    _episodes: Sequence[Sequence[Part]] = ()
    _lines: Sequence[Sample] = ()

    def __init__(self, *args: Any, step_by_step: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._splitting: Splitting = "as_evaluated" if step_by_step else "where_needed"

    def _take_episodes(self, episodes: Sequence[Sequence[Part]], lines: Sequence[Sample]) -> None:
        """From the rollout function, before TRL asks for the old model's logprobs and the reference model's."""
        self._episodes, self._lines = episodes, lines

    def _generate(self, *args: Any, **kwargs: Any) -> Any:
        self._take_episodes((), ())
        prompts, completions, *_ = generated = super()._generate(*args, **kwargs)
        if [(line.prompt_ids, line.completion_ids) for line in self._lines] != [
            *zip(prompts, completions, strict=True)
        ]:
            if any(map(_needs_our_forward, self._episodes)):
                raise ConfigurationError(
                    "The rollout function's ids were changed on their way to the trainer, which then cannot tell "
                    "which samples and images they stand for. Pass them on as they are."
                )
            self._take_episodes((), ())
        return generated

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        batch = super()._generate_and_score_completions(inputs)
        if self._episodes:
            # TRL shuffles and splits a list along with the tensors.
            batch[_EPISODES] = list(self._episodes)
            samples = self.accelerator.gather(batch["advantages"].new_tensor(list(map(len, self._episodes))))
            self._metrics["train" if self.model.training else "eval"]["samples_per_episode"].append(
                samples.mean().item()
            )
        self._take_episodes((), ())
        return batch

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._episodes, self._was_asked = (episodes := inputs.get(_EPISODES, ())), False
        try:
            loss = super().compute_loss(model, inputs, *args, **kwargs)
        finally:
            self._episodes = ()
        if not self._was_asked and any(map(_needs_our_forward, episodes)):
            raise ConfigurationError(
                "This loss does not ask the trainer for logprobs, so it would read an episode's samples as one text. "
                "Switch off use_liger_kernel, or whatever else replaces GRPOTrainer's loss."
            )
        return loss

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Any,
        attention_mask: Any,
        logits_to_keep: int,
        batch_size: Any = None,
        **kwargs: Any,
    ) -> Any:
        own = super()._get_per_token_logps_and_entropies
        self._was_asked = True
        if not any(map(_needs_our_forward, self._episodes)):
            return own(model, input_ids, attention_mask, logits_to_keep, batch_size, **kwargs)
        return Forward(self, own, model, kwargs).of(self._episodes, logits_to_keep, batch_size)


def _needs_our_forward(parts: Sequence[Part]) -> bool:
    return len(parts) > 1 or parts[0].has_other_images
